"""mx_driving's voxelization and dynamic scatter, with its orders of axes and of voxels."""

from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integers, require_axes, sizes
from driveops.compat._common.dynamic_scatter import scatter_into_voxels
from driveops.compat._mx_driving.voxel_keys import cell_numbers
from driveops.interop import needs_float64

Voxels = Tensor | tuple[int, Tensor, Tensor, Tensor]


def voxelization(
    points: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: Number = -1,
    max_voxels: Number = -1,
    deterministic: bool = True,
    layout: str = "XYZ",
) -> Voxels:
    """`(V, voxels, coors, num_points)`, where `coors` is z, y, x unless `layout` is "XYZ".

    If either limit is -1, only each point's cell: `[N, 3]`, z, y, x in any layout, and -1 outside the grid.

    It divides by the voxel's size as mmcv does, where the original multiplies by the reciprocal, so a point
    on a border may change its cell. `voxels` has a gradient. With both limits it waits for a GPU.
    """
    require_axes("voxelization", points=(points, "N, F"))
    max_points, max_voxels = integers(max_points, max_voxels)
    if max_points == -1 or max_voxels == -1:
        return driveops.voxel_coords(points, voxel_size, coors_range)[:, 1:].contiguous()
    voxels, coords, num_points = driveops.voxelize(
        points, voxel_size, coors_range, max_points, max_voxels=max_voxels
    )
    cells = coords[:, 1:].flip(1) if layout == "XYZ" else coords[:, 1:]
    return voxels.shape[0], voxels, cells.contiguous(), num_points


class Voxelization(torch.nn.Module):
    """`voxelization`, where `max_voxels` may be one limit for training and one for evaluation."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: Number,
        max_voxels: Number | Sequence[Number] = 20000,
        deterministic: bool = True,
        layout: str = "XYZ",
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.max_num_points = max_num_points
        limits = sizes(max_voxels)
        self.max_voxels = tuple(limits) if isinstance(limits, list) else (limits, limits)
        self.deterministic = deterministic
        self.layout = layout
        if len(self.max_voxels) != 2:
            raise ValueError(f"Voxelization: max_voxels must be one or two numbers, got {max_voxels}")

    def forward(self, points: Tensor) -> Voxels:
        limits = self.max_num_points, self.max_voxels[0 if self.training else 1]
        return voxelization(points, self.voxel_size, self.point_cloud_range, *limits, layout=self.layout)


@needs_float64
def dynamic_scatter(feats: Tensor, coors: Tensor, reduce_type: str = "max") -> tuple[Tensor, Tensor]:
    """Features `[V, C]` and int32 `coors` of the distinct rows, sorted. A row with a negative is dropped.

    `coors` may have any number of columns, and in float32 may be numbers or the bits of int32. It keeps the
    points at or beyond (2048, 2048, 256), which the original drops.
    """
    voxel_feats, voxel_coors, *_ = scatter_into_voxels(
        "dynamic_scatter", feats, cell_numbers(coors), reduce_type
    )
    return voxel_feats, voxel_coors.int()


npu_dynamic_scatter = dynamic_scatter


class DynamicScatterFunction:
    apply = staticmethod(dynamic_scatter)
