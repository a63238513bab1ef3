import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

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
            may come in any order. The first layer refuses any that are repeated or outside the grid.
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
        self.indices = indices
        self._steps: dict[str, Step] = {}  # by `indice_key`
        self._check_shapes()

    @property
    def indices(self) -> Tensor:
        self._sites.is_handed_out = True
        return self._sites.coords

    @indices.setter
    def indices(self, indices: Tensor) -> None:
        if not isinstance(indices, Tensor):
            raise ValueError(f"SparseConvTensor: indices must be a Tensor, got {type(indices).__name__}")
        self._sites = Sites(indices, self.spatial_shape, self.batch_size)

    def replace_feature(self, features: Tensor) -> "Self":
        """Another tensor on the same sites. This one is left as it is."""
        return self._moved_to(self._current_sites(), features)

    def dense(self, channels_first: bool = True) -> Tensor:
        """`[B, C, *spatial_shape]`, or `[B, *spatial_shape, C]`: contiguous, with zeros at inactive sites."""
        self._check_shapes()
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
            rows = voxel_reduce(features, cells, sites.batch_size * math.prod(shape), "sum")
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

    def _check_shapes(self) -> None:
        features, coords = self.features, self._sites.coords
        if coords.ndim != 2 or coords.shape[1] != 1 + len(self.spatial_shape):
            raise ValueError(
                f"SparseConvTensor: indices must be [N, {1 + len(self.spatial_shape)}] for spatial_shape "
                f"{list(self.spatial_shape)}, got {list(coords.shape)}"
            )
        if not isinstance(features, Tensor) or features.ndim != 2 or features.shape[0] != coords.shape[0]:
            fact = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise ValueError(f"SparseConvTensor: features must be [N={coords.shape[0]}, C], got {fact}")

    def _current_sites(self) -> Sites:
        sites = self._sites
        grid = tuple(self.spatial_shape), self.batch_size
        if not sites.are_unchanged() or grid != (sites.spatial_shape, sites.batch_size):
            self._sites = Sites(sites.coords, *grid)
        return self._sites

    def _moved_to(self, sites: Sites, features: Tensor) -> "Self":
        """Unchecked, since models replace the features first and the indices next."""
        moved = object.__new__(type(self))
        moved.features, moved._sites, moved._steps = features, sites, dict(self._steps)
        moved.spatial_shape, moved.batch_size = list(sites.spatial_shape), sites.batch_size
        return moved
