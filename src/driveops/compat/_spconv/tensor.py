"""spconv's tensor, which derives from that of `driveops.sparse` and mixes with its layers."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from torch import Tensor

from driveops import sparse, voxel_reduce
from driveops.compat._common.arguments import Number, integer, integers
from driveops.compat._tracing import is_exporting
from driveops.interop import to_float64_device

if TYPE_CHECKING:
    from typing_extensions import Self


class SparseConvTensor(sparse.SparseConvTensor):
    """Layers need floating-point features. A site outside the grid raises.

    `+` adds site by site, also on different sites; the original adds row by row without a check. A write into
    `indices` need not reach other tensors on the same sites. The values in `indice_dict` are opaque. `grid`,
    `voxel_num` and `benchmark` are kept, and the later arguments have no effect. There is no int8.
    """

    grid: Tensor | None = None
    voxel_num: Tensor | None = None
    benchmark = is_quantized = False
    benchmark_record = thrust_allocator = _timer = force_algo = int8_scale = None  # wrappers copy them

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[Number],
        batch_size: Number,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: object = None,
    ) -> None:
        floating = features if features.is_floating_point() else features.float()  # only for the checks
        super().__init__(floating, indices, integers(*spatial_shape), integer(batch_size))
        self.features, self.grid, self.voxel_num, self.benchmark = features, grid, voxel_num, benchmark
        if indice_dict is not None:
            self.indice_dict = indice_dict

    @property
    def _features(self) -> Tensor:
        """The original refuses an assignment to `features`, so models such as TRELLIS assign this."""
        return self.features

    @_features.setter
    def _features(self, features: Tensor) -> None:
        self.features = features

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def find_indice_pair(self, key: str | None) -> object:
        return None if key is None else self.indice_dict.get(key)

    def replace_feature(self, feature: Tensor) -> "Self":
        replaced = super().replace_feature(feature)
        if self.grid is not None or self.voxel_num is not None or self.benchmark:
            replaced.grid, replaced.voxel_num, replaced.benchmark = self.grid, self.voxel_num, self.benchmark
        return replaced

    def shadow_copy(self) -> "Self":
        return self.replace_feature(self.features)

    def minus(self) -> "Self":
        return self.replace_feature(-self.features)

    def select_by_index(self, valid_indices: Tensor) -> "Self":
        selected = self.replace_feature(self.features[valid_indices])
        selected.indices, selected.indice_dict = self.indices[valid_indices], {}
        return selected

    def dense(self, channels_first: bool = True) -> Tensor:
        if self.features.is_floating_point():
            return sparse.SparseConvTensor.dense(first_rows(self), channels_first)
        source, (labels,) = self, to_float64_device(self.features)  # in which they stay exact up to 2^53
        if labels is not self.features:
            source = SparseConvTensor(labels, self.indices.cpu(), self.spatial_shape, self.batch_size)
            source.padded = self.padded
        return source.replace_feature(labels.double()).dense(channels_first).to(self.features)


def first_rows(input: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
    """Of each site."""
    repeats = input.split_repeats()
    return input if repeats is None else repeats[0]


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum of all rows at each site, repeated ones too, in ascending order of sites. It keeps the
    `indice_dict` of the tensor that has most rows, if that one has all sites."""
    terms = tens if is_exporting() else sorted(tens, key=lambda each: -each.features.shape[0])
    total = functools.reduce(operator.add, terms)
    if repeats := total.split_repeats():
        firsts, sites = repeats
        total = firsts.replace_feature(voxel_reduce(total.features, sites, len(firsts.features), mode="sum"))
    shape = total.spatial_shape
    keys = sum(column.long() * math.prod(shape[axis:]) for axis, column in enumerate(total.indices.T))
    order = cast(Tensor, keys).argsort()
    ascending = total.select_by_index(order)
    ascending.indice_dict = total.indice_dict
    return ascending


sparse_add_hash_based = sparse_add
