"""mx_driving's voxelization and dynamic scatter, with its orders of axes and of voxels."""

from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops._arguments import choice, repeated
from driveops.compat._common.arguments import Number, indices, integers, require_axes, sizes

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
    """
    require_axes("voxelization", points=(points, "N, F"))
    max_points, max_voxels = integers(max_points, max_voxels)
    if max_points == -1 or max_voxels == -1:
        return driveops.voxel_coords(points, voxel_size, coors_range)[:, 1:].contiguous()
    voxels, coords, num_points = driveops.voxelize(points, voxel_size, coors_range, max_points, max_voxels)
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
        self.max_voxels = tuple(repeated(sizes(max_voxels), 2))
        self.deterministic = deterministic
        self.layout = layout
        if len(self.max_voxels) != 2:
            raise ValueError(f"Voxelization: max_voxels must be one or two numbers, got {max_voxels}")

    def forward(self, points: Tensor) -> Voxels:
        limits = self.max_num_points, self.max_voxels[0 if self.training else 1]
        return voxelization(points, self.voxel_size, self.point_cloud_range, *limits, layout=self.layout)


def _lexicographic_keys(cells: Tensor) -> Tensor:
    """One int64 for each row of non-negative integers, in the rows' order. Far cheaper to sort than rows."""
    keys, num_keys = cells.new_zeros(len(cells), dtype=torch.int64), 1
    if len(cells) == 0:
        return keys
    for column, greatest in zip(cells.unbind(dim=1), cells.amax(dim=0).tolist(), strict=True):
        if greatest >= 2**31:
            raise ValueError(f"dynamic_scatter: coors must be below 2^31, got {greatest}")
        if num_keys * (greatest + 1) > 2**63:  # the keys' ranks have the same order, in fewer bits
            keys, num_keys = keys.unique(return_inverse=True)[1], len(keys)
        keys, num_keys = keys * (greatest + 1) + column, num_keys * (greatest + 1)
    return keys


def dynamic_scatter(feats: Tensor, coors: Tensor, reduce_type: str = "max") -> tuple[Tensor, Tensor]:
    """Features `[V, C]` and int32 `coors` of the distinct rows, sorted. A row with a negative is dropped."""
    require_axes("dynamic_scatter", feats=(feats, "N, C"), coors=(coors, "N, D"))
    choice("dynamic_scatter", "reduce_type", reduce_type, ("max", "mean", "sum"))
    kept = (coors >= 0).all(dim=1).nonzero()[:, 0]
    cells = indices(coors)[kept]
    distinct, ranks = _lexicographic_keys(cells).unique(return_inverse=True)
    voxel_coors = cells.new_empty(len(distinct), cells.shape[1])
    voxel_coors[ranks] = cells  # the points of a voxel all write the same row
    voxel_of_point = ranks.new_full((len(coors),), -1)
    voxel_of_point[kept] = ranks
    return driveops.voxel_reduce(feats, voxel_of_point, len(distinct), mode=reduce_type), voxel_coors.int()


npu_dynamic_scatter = dynamic_scatter


class DynamicScatterFunction:
    apply = staticmethod(dynamic_scatter)
