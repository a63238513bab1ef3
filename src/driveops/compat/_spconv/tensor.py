"""spconv's tensor, which derives from that of `driveops.sparse` and mixes with its layers."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from driveops import sparse
from driveops.compat._common.arguments import Number, integer, integers

if TYPE_CHECKING:
    from typing_extensions import Self


class SparseConvTensor(sparse.SparseConvTensor):
    """The features must be floating point. A site outside the grid raises, or gives NaN on CUDA.

    `+` adds site by site, also on different sites; the original adds row by row without a check. The values
    in `indice_dict` are opaque. `grid`, `voxel_num` and `benchmark` are kept, and the later arguments have no
    effect. There is no int8.
    """

    grid: Tensor | None = None
    voxel_num: Tensor | None = None
    benchmark = False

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
        super().__init__(features, indices, integers(*spatial_shape), integer(batch_size))
        self.grid, self.voxel_num, self.benchmark = grid, voxel_num, benchmark
        if indice_dict is not None:
            self.indice_dict = indice_dict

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
        return sparse.SparseConvTensor.dense(first_rows(self), channels_first)


def first_rows(input: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
    """Of each site."""
    repeats = input.split_repeats()
    return input if repeats is None else repeats[0]


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum on the union of the sites. It starts with the rows of the tensor that has most, and keeps that
    one's `indice_dict` if there are no others."""
    return functools.reduce(operator.add, sorted(tens, key=lambda each: -each.features.shape[0]))


sparse_add_hash_based = sparse_add
