from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from driveops.nn._voxel_base import CloudEncoder
from driveops.points._voxel_reduce import voxel_reduce
from driveops.points._voxelize import voxelize_dynamic
from driveops.sparse._tensor import SparseConvTensor


class VoxelEncoder(CloudEncoder):
    """From point clouds to a sparse tensor of voxel features, the input of a sparse backbone.

    A voxel's features are the mean of its points, as in SECOND and CenterPoint. With `out_channels` they are
    learned instead, as `PillarEncoder` describes. The voxels are those of `driveops.voxelize_dynamic`, so all
    of a voxel's points count. Points outside the range, or without a finite position, are left out.

    The result has the module's dtype, or autocast's if it is learned. Positions and sums use float32 or more.

    The number of voxels depends on the data, so a call synchronizes with a GPU once, and `torch.compile`
    needs its setting `capture_dynamic_output_shape_ops`. `padded=True` avoids both.

    Args:
        in_channels: columns F of a point, with x, y and z first.
        out_channels: of the learned features. None for the mean, which has F channels and no weights.
        voxel_size: along x, y and z.
        point_range: `(x_min, y_min, z_min, x_max, y_max, z_max)`.
        max_voxels: that a cloud keeps, in the order of their first points. None for no limit.
        padded: if true, the result is padded to `B * max_voxels` rows, or without that limit to the number of
            points. On the meta device it always is.

    Attributes:
        grid_size: the cells along z, y and x, which is the result's `spatial_shape`.

    Example:
        >>> encoder = VoxelEncoder(3, voxel_size=(1, 1, 1), point_range=(0, 0, 0, 4, 2, 1))
        >>> x = encoder([torch.tensor([[2.5, 0.5, 0], [2.25, 0, 0], [9, 9, 9]]), torch.empty(0, 3)])
        >>> x.features.tolist(), x.indices.tolist(), x.spatial_shape, x.batch_size
        ([[2.375, 0.25, 0.0]], [[0, 0, 0, 2]], [1, 2, 4], 2)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        voxel_size: Sequence[float],
        point_range: Sequence[float],
        max_voxels: int | None = None,
        padded: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, voxel_size, point_range, device, dtype)
        if max_voxels is not None and max_voxels < -1:
            raise self._error("max_voxels", "at least 0, or None", max_voxels)
        self.grid_size = self._num_cells(2), self._num_cells(1), self._num_cells(0)
        self.max_voxels, self.padded, self.is_learned = max_voxels, padded, out_channels is not None
        self._mean_dtype = dtype or torch.get_default_dtype()

    def forward(
        self, points: Tensor | Sequence[Tensor], point_counts: Tensor | None = None
    ) -> SparseConvTensor:
        """Returns the voxels of all clouds, with `out_channels` features. Differentiable in the points.

        The arguments are those of `PillarEncoder.forward`.
        """
        points, point_counts, batch_size = self._stacked(points, point_counts)
        padded = self.padded or points.is_meta
        indices, coords, _ = voxelize_dynamic(
            points,
            self.voxel_size,
            self.point_range,
            max_voxels=self.max_voxels,
            point_counts=point_counts,
            padded=padded,
        )
        if self.is_learned:
            features = self._learned_features(points, indices, coords)
        else:
            points = points.to(torch.promote_types(points.dtype, self._mean_dtype))
            features = voxel_reduce(points, indices, coords.shape[0], mode="mean").to(self._mean_dtype)
        return SparseConvTensor(features, coords, self.grid_size, batch_size, padded=padded)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """The means follow `half()`. A buffer for that would stay on the meta device after `assign=True`."""
        self._mean_dtype = fn(torch.empty(0, dtype=self._mean_dtype, device="cpu")).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
