"""Voxelization. Cells are z, y, x in mmdetection3d, and x, y, z in MIT's BEVFusion and in MapTR's fork.

The order is read from the calling package: from the source of its kernel, or else from `pcd_shape` in its
wrapper, which is said on standard error. If neither tells, a call raises. `DRIVEOPS_COMPAT_VOXEL_ORDER`,
`xyz` or `zyx`, overrules both. The dynamic scatter is that of `mmcv._ext`.
"""

from collections.abc import Sequence

from torch import Tensor

from driveops.compat._common.arguments import Number
from driveops.compat._mmcv.voxel_buffers import fill_cells, fill_voxels
from driveops.compat._mmcv.voxels import dynamic_point_to_voxel_backward, dynamic_point_to_voxel_forward
from driveops.compat._mmdet3d.conventions import has_x_first

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize",
    "hard_voxelize",
]


def hard_voxelize(
    points: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: Number,
    max_voxels: Number,
    num_axes: Number = 3,
    deterministic: bool = True,
    /,
) -> int:
    """Fills the first rows of the three buffers, and returns how many. The order is always deterministic.

    Natively `voxelize`.
    """
    buffers, grid = (voxels, coors, num_points_per_voxel), (voxel_size, coors_range)
    return fill_voxels(
        points, *buffers, *grid, max_points, max_voxels, num_axes, has_x_first("hard_voxelize")
    )


def dynamic_voxelize(
    points: Tensor,
    coors: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    num_axes: Number = 3,
    /,
) -> None:
    """A point outside the grid gets -1 in all three columns. Natively `voxel_coords`."""
    fill_cells(points, coors, voxel_size, coors_range, num_axes, has_x_first("dynamic_voxelize"))
