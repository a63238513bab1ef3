"""mmcv's voxelization with the arguments of a `voxel_layer`, whose cells may have x first."""

from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, integer
from driveops.compat._mmcv.voxels import dynamic_voxelize_forward, hard_voxelize_forward


@torch.no_grad()
def fill_voxels(
    points: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: Number,
    max_voxels: Number,
    num_axes: Number,
    x_first: bool,
) -> int:
    voxel_num = torch.zeros((), dtype=torch.int64, device="cpu")
    buffers = voxels, coors, num_points_per_voxel, voxel_num
    hard_voxelize_forward(points, voxel_size, coors_range, *buffers, max_points, max_voxels, num_axes)
    count = integer(voxel_num)
    if x_first:
        coors[:count] = coors[:count].flip(1)
    return count


def fill_cells(
    points: Tensor,
    coors: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    num_axes: Number,
    x_first: bool,
) -> None:
    dynamic_voxelize_forward(points, voxel_size, coors_range, coors, num_axes)
    if x_first:
        coors.copy_(coors.flip(1))
