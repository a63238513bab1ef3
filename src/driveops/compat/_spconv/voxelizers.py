"""spconv's voxelizers, in three dimensions. Natively `voxelize`.

Voxels come in the order of their first points on every device, and each keeps its first points.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops import voxelize, voxelize_dynamic
from driveops.compat._common.arguments import integer, reals, require_columns
from driveops.compat._spconv import tensorview

Voxels = tuple[Tensor, Tensor, Tensor]  # points [V, P, F], coords [V, 3] as z, y, x, and counts [V]


class PointToVoxel:
    """It runs on its points' device, in float32. `clear_voxels` has no effect: padding is always 0."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        self._grid = list(reals(vsize_xyz)), list(reals(coors_range_xyz))
        size, bounds = self._grid
        if (len(size), len(bounds)) != (3, 6):
            raise ValueError(
                f"{type(self).__name__}: vsize_xyz and coors_range_xyz must have 3 and 6 numbers, got "
                f"{len(size)} and {len(bounds)}"
            )
        self.num_point_features, self.max_num_voxels = integer(num_point_features), integer(max_num_voxels)
        self.max_num_points_per_voxel, self.device = integer(max_num_points_per_voxel), torch.device(device)
        lower, upper = torch.tensor(bounds, dtype=torch.float32).view(2, 3)
        cells = ((upper - lower) / torch.tensor(size, dtype=torch.float32) + 0.5).floor()
        self.grid_size = cells.long().flip(0).tolist()

    def __call__(self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False) -> Voxels:
        require_columns(type(self).__name__, "points", pc, self.num_point_features)
        voxels, coords, counts = voxelize(
            pc.detach().float(), *self._grid, self.max_num_points_per_voxel, max_voxels=self.max_num_voxels
        )
        if empty_mean:
            is_point = torch.arange(voxels.shape[1], device=pc.device) < counts[:, None]
            voxels = voxels.where(
                is_point[..., None], voxels.sum(dim=1, keepdim=True) / counts[:, None, None]
            )
        return voxels, coords[:, 1:].contiguous(), counts

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        voxels = self(pc, clear_voxels, empty_mean)
        return *voxels, voxelize_dynamic(pc.detach().float(), *self._grid, max_voxels=self.max_num_voxels)[0]


class Point2VoxelCPU3d(PointToVoxel):
    """`point_to_voxel` takes and gives tensors of `cumm.tensorview`. It can be pickled for loader workers."""

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[tensorview.Tensor, ...]:
        return self._on_arrays(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[tensorview.Tensor, ...]:
        return self._on_arrays(points, empty_mean=True)

    def _on_arrays(self, points: Any, empty_mean: bool) -> tuple[tensorview.Tensor, ...]:
        """The points may be in a real cumm's tensor."""
        results = self(torch.from_numpy(points.numpy()), empty_mean=empty_mean)
        return tuple(tensorview.Tensor(result.numpy()) for result in results)


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, filler])[pc_voxel_id.to(filler.device)]  # -1 reads the last row
