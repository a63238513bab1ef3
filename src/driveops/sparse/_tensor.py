import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops._arguments import whole_numbers
from driveops.camera._bev_pool import bev_pool
from driveops.points._voxel_reduce import voxel_reduce
from driveops.sparse._sites import Sites, Step

if TYPE_CHECKING:
    from typing_extensions import Self


class SparseConvTensor:
    """Features at the active sites of a batch of grids. It carries the rules that layers have built on those
    sites, and drops them if `indices`, `spatial_shape` or `batch_size` change.

    Args:
        features: `[N, C]`, floating point.
        indices: `[N, 1 + D]`, int32 or int64: the batch element and then the axes, as from `voxelize`. Sites
            may come in any order. One that is repeated or outside the grid raises in the first layer; on
            CUDA in the first strided layer, and until then it gives NaN.
        spatial_shape: the sizes of the D axes.
        batch_size: above every batch element.

    Example:
        >>> x = SparseConvTensor(torch.tensor([[1.0], [2]]), torch.tensor([[0, 1, 2], [0, 0, 0]]), [2, 3], 1)
        >>> x.replace_feature(x.features * 10).dense()[0, 0].tolist()
        [[20.0, 0.0, 0.0], [0.0, 0.0, 10.0]]
    """

    def __init__(
        self, features: Tensor, indices: Tensor, spatial_shape: Sequence[int], batch_size: int
    ) -> None:
        self.features = features
        self.spatial_shape = whole_numbers("SparseConvTensor", "spatial_shape", spatial_shape)
        (self.batch_size,) = whole_numbers("SparseConvTensor", "batch_size", [batch_size])
        # The indices that the user can reach and may write into, if any, and the layers' own copy.
        self._indices: Tensor | None = indices
        self._sites: Sites | None = None
        self._steps: dict[str, Step] = {}  # by `indice_key`
        self._check_shapes()

    @property
    def indices(self) -> Tensor:
        if self._indices is None:
            self._indices = self._coords().clone()
        return self._indices

    @indices.setter
    def indices(self, indices: Tensor) -> None:
        self._indices = indices

    def __setattr__(self, name: str, value: object) -> None:
        """The compiler of torch 2.10 calls this, but would pass the setter by."""
        object.__setattr__(self, "_indices" if name == "indices" else name, value)

    def replace_feature(self, features: Tensor) -> "Self":
        """Another tensor on the same sites. This one is left as it is."""
        replaced = object.__new__(type(self))
        replaced.features, replaced._steps = features, dict(self._steps)  # unchecked: the indices may follow
        replaced._indices, replaced._sites = self._indices, self._sites
        replaced.spatial_shape, replaced.batch_size = list(self.spatial_shape), self.batch_size
        return replaced

    def dense(self, channels_first: bool = True) -> Tensor:
        """`[B, C, *spatial_shape]`, or `[B, *spatial_shape, C]`: contiguous, with zeros at inactive sites."""
        sites, features = self._current_sites(), self.features
        coords, shape = sites.coords, sites.spatial_shape
        if not sites.are_checked:  # the CPU raises, and CUDA marks
            ones = (1,) * len(shape)
            features = features.masked_fill(
                (sites.submanifold(ones, ones) >= coords.shape[0]).any(), math.nan
            )
        if not channels_first:
            cells = coords[:, 0].long()
            for axis, size in enumerate(shape, start=1):
                cells = cells * size + coords[:, axis]
            rows = voxel_reduce(features, cells, sites.batch_size * math.prod(shape), mode="sum")
            return rows.view(sites.batch_size, *shape, features.shape[1])
        missing = 3 - len(shape)
        d_h_w = F.pad(coords[:, 1:], (missing, 0))
        h_w_d_b = torch.cat([d_h_w[:, 1:], d_h_w[:, :1], coords[:, :1]], dim=1)
        grid = bev_pool(features, h_w_d_b, (sites.batch_size, *(1,) * missing, *shape))
        return grid.view(sites.batch_size, features.shape[1], *shape)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(features={list(self.features.shape)}, "
            f"spatial_shape={list(self.spatial_shape)}, batch_size={self.batch_size})"
        )

    def _coords(self) -> Tensor:
        return self._sites.coords if self._indices is None and self._sites else cast(Tensor, self._indices)

    def _check_shapes(self) -> None:
        features, coords = self.features, self._coords()
        if not isinstance(coords, Tensor) or coords.shape[1:] != (1 + len(self.spatial_shape),):
            raise ValueError(
                f"SparseConvTensor: indices must be [N, {1 + len(self.spatial_shape)}] for spatial_shape "
                f"{list(self.spatial_shape)}, got {_described(coords)}"
            )
        is_matrix = isinstance(features, Tensor) and features.ndim == 2 and features.is_floating_point()
        if not is_matrix or features.shape[0] != coords.shape[0]:
            raise ValueError(
                f"SparseConvTensor: features must be [N={coords.shape[0]}, C] in floating point, "
                f"got {_described(features)}"
            )

    def _current_sites(self) -> Sites:
        self._check_shapes()
        sites, grid = self._sites, (tuple(self.spatial_shape), self.batch_size)
        is_on_grid = sites is not None and grid == (sites.spatial_shape, sites.batch_size)
        if sites and is_on_grid and (self._indices is None or sites.are_known_to_be(self._indices)):
            return sites
        sites = Sites(self._coords().clone(), *grid)
        if not torch.compiler.is_compiling():
            self._sites = sites
        return sites

    def _moved_to(self, sites: Sites, features: Tensor) -> "Self":
        moved = self.replace_feature(features)
        moved._indices, moved._sites = None, sites
        moved.spatial_shape, moved.batch_size = list(sites.spatial_shape), sites.batch_size
        return moved


def _described(value: object) -> str:
    return f"{list(value.shape)} of {value.dtype}" if isinstance(value, Tensor) else type(value).__name__
