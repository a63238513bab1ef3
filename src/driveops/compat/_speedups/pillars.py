"""mmdetection3d's and OpenPCDet's scatters of pillars, and the voxelization that comes before the first."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import driveops
from driveops.compat._common import voxel_patches
from driveops.compat._common.arguments import integers, reals
from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import uploaded


def mmdet3d_scatter(
    original: Original, layer: Any, voxel_features: Tensor, coors: Tensor, batch_size: int
) -> Tensor:
    _require_pillars(original, voxel_features, coors, layer.in_channels)
    cells = coors[:, 2] * layer.nx + coors[:, 3]
    return _canvas(voxel_features, coors[:, 0], cells, (operator.index(batch_size), 1, layer.ny, layer.nx))


def openpcdet_scatter(original: Original, layer: Any, batch_dict: dict[str, Any], **_: Any) -> dict[str, Any]:
    z, y, x = _zyx(original, batch_dict, layer.num_bev_features)
    return _with_canvas(layer, batch_dict, z + y * layer.nx + x)


def openpcdet_scatter_3d(
    original: Original, layer: Any, batch_dict: dict[str, Any], **_: Any
) -> dict[str, Any]:
    z, y, x = _zyx(original, batch_dict, layer.num_bev_features_before_compression)
    return _with_canvas(layer, batch_dict, z * layer.ny * layer.nx + y * layer.nx + x)


@torch.no_grad()
def mmdet3d_voxelize(
    original: Original, preprocessor: Any, points: Sequence[Tensor], data_samples: Any
) -> Any:
    if preprocessor.voxel_type != "hard":
        raise Declined('its `voxel_type` is not "hard"')
    layer, clouds = preprocessor.voxel_layer, list(points)
    _require_our_voxelization(original, layer)
    original.require_kernels(*clouds)
    max_points, max_voxels = integers(layer.max_num_points, layer.max_voxels[0 if layer.training else 1])
    if -1 in (max_points, max_voxels) or len({(each.dtype, each.shape[1:]) for each in clouds}) != 1:
        raise Declined("its voxels have no limit, or its clouds are not of one kind")

    size, extent, device = reals(layer.voxel_size), reals(layer.point_cloud_range), clouds[0].device
    counts = uploaded([len(cloud) for cloud in clouds], torch.int64, device)
    voxels, coors, num_points = driveops.voxelize(
        torch.cat(clouds), size, extent, max_points, max_voxels=max_voxels, point_counts=counts
    )
    step, origin = uploaded([size, extent[:3]], voxels.dtype, device)
    centers = (coors[:, 1:].flip(1) + 0.5) * step + origin
    return {"num_points": num_points, "voxel_centers": centers, "voxels": voxels, "coors": coors}


def _require_our_voxelization(original: Original, layer: Any) -> None:
    """The layer is skipped, so all that it does must be to call the drop-in's own function."""
    original.require_compared(layer.forward)
    function = getattr(layer.forward.__globals__["voxelization"], "__self__", None)  # the owner of `apply`
    # A wrapper may have copied the `__module__` of ours, but has its own globals.
    is_ours = function is not None and getattr(function.forward, "__globals__", None) is vars(voxel_patches)
    if not is_ours or layer._forward_hooks or layer._forward_pre_hooks:
        raise Declined("its voxel layer has a hook, or runs another kernel")


def _require_pillars(original: Original, features: Tensor, coords: Tensor, num_channels: int) -> None:
    original.require_kernels(features)
    if coords.shape[1:] != (4,) or coords.device != features.device:
        raise Declined("its coordinates are not four columns on the device of its features")
    if features.shape != (len(coords), num_channels) or not features.is_floating_point():
        raise Declined("its features are not a floating-point row for each pillar")
    if forward_ad.unpack_dual(features).tangent is not None:
        raise Declined("it is differentiated in forward mode")


def _zyx(original: Original, batch_dict: dict[str, Any], num_channels: int) -> Sequence[Tensor]:
    coords: Tensor = batch_dict["voxel_coords"]
    _require_pillars(original, batch_dict["pillar_features"], coords, num_channels)
    return coords.unbind(1)[1:]


def _with_canvas(layer: Any, batch_dict: dict[str, Any], cells: Tensor) -> dict[str, Any]:
    samples = batch_dict["voxel_coords"][:, 0]
    # The one wait. `batch_dict["batch_size"]` would lose the pillars of a model that stacks its frames.
    sizes = int(samples.max()) + 1, layer.nz, layer.ny, layer.nx
    batch_dict["spatial_features"] = _canvas(batch_dict["pillar_features"], samples, cells, sizes)
    return batch_dict


def _canvas(features: Tensor, samples: Tensor, cells: Tensor, sizes: Sequence[int]) -> Tensor:
    """`[B, C * D, H, W]` for `sizes` (B, D, H, W). `cells` count through one sample's D, H and W."""
    batch_size, depth, height, width = map(int, sizes)
    samples, num_cells = samples.long(), depth * height * width
    # The libraries use a cell as an index: a negative one counts from the end, and one past it is an error.
    is_unread = (samples < 0) | (samples >= batch_size)
    cells = torch.arange(num_cells, device=cells.device)[cells.long().masked_fill(is_unread, 0)]
    zeros = torch.zeros_like(cells)
    coords = torch.stack([samples, zeros, zeros, cells], dim=1)
    canvas = driveops.scatter_pillars(features, coords, (batch_size, 1, num_cells))
    return canvas.view(batch_size, features.shape[1] * depth, height, width)
