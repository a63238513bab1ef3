"""Patches of mmcv's voxelization and dynamic scatter, and of the copies in other code bases."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integers, require_axes
from driveops.compat._common.replacing import Function, wrap_method


def _voxelize_directly(module: ModuleType, x_first: bool) -> None:
    """The wrapper puts the grid into tensors, whose values an export cannot read."""

    def cells(coords: Tensor) -> Tensor:
        return coords[:, 1:].flip(1) if x_first else coords[:, 1:].contiguous()

    def forward(
        ctx: Any,
        points: Tensor,
        voxel_size: Sequence[float],
        coors_range: Sequence[float],
        max_points: Number = 35,
        max_voxels: Number = 20000,
        deterministic: bool = True,
    ) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        require_axes("voxelization", points=(points, "N, F"))
        max_points, max_voxels = integers(max_points, max_voxels)
        if max_points == -1 or max_voxels == -1:
            return cells(driveops.voxel_coords(points, voxel_size, coors_range))
        voxels, coords, num_points = driveops.voxelize(
            points, voxel_size, coors_range, max_points, max_voxels=max_voxels
        )
        return voxels, cells(coords), num_points

    module._Voxelization.forward = staticmethod(forward)


def _with_the_kernels_grid(construct: Function, layer: Any, *arguments: Any, **keywords: Any) -> None:
    """The layer rounds half a cell to an even count, and the kernel rounds it up."""
    construct(layer, *arguments, **keywords)
    extent, size = (
        torch.as_tensor(values, dtype=torch.float32, device="cpu")
        for values in (layer.point_cloud_range, layer.voxel_size)
    )
    cells = (((extent[3:] - extent[:3]) / size).double() + 0.5).floor().long()
    if hasattr(layer, "grid_size"):
        layer.grid_size.copy_(cells)  # in place, since `pcd_shape` holds views of it
    elif hasattr(layer, "grid_shape"):
        layer.grid_shape = cells.tolist()


def _scatter_at_once(layer: Any, points: Tensor, coors: Tensor) -> Any:
    """The sample is one more axis. The layer's own loop ends at the sample of the last point."""
    return layer.forward_single(points, coors)


def voxelize_on_one_grid(module: ModuleType) -> None:
    _voxelize_directly(module, x_first=False)
    wrap_method(module.Voxelization, "__init__", _with_the_kernels_grid)


def voxelize_on_one_grid_x_first(module: ModuleType) -> None:
    _voxelize_directly(module, x_first=True)
    wrap_method(module.Voxelization, "__init__", _with_the_kernels_grid)


def scatter_all_samples(module: ModuleType) -> None:
    module.DynamicScatter.forward = _scatter_at_once


def voxelize_and_scatter_by_grid_shape(module: ModuleType) -> None:
    _voxelize_directly(module, x_first=False)
    wrap_method(module.VoxelizationByGridShape, "__init__", _with_the_kernels_grid)
    module.DynamicScatter3D.forward = _scatter_at_once
