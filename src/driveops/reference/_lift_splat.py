import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import choice


def lift_splat(
    feats: Tensor,
    depth: Tensor,
    depth_bins: Tensor,
    intrinsics: Tensor,
    camera_to_ego: Tensor,
    *,
    image_size: Sequence[int],
    point_range: Sequence[float],
    grid_size: Sequence[int],
    image_augmentation: Tensor | None = None,
    bev_augmentation: Tensor | None = None,
    rounding: str = "floor",
) -> Tensor:
    cells = frustum_cells(
        depth_bins,
        intrinsics,
        camera_to_ego,
        featmap_size=feats.shape[3:],
        image_size=image_size,
        point_range=point_range,
        grid_size=grid_size,
        image_augmentation=image_augmentation,
        bev_augmentation=bev_augmentation,
        rounding=rounding,
    )
    return frustum_pool(feats, depth, cells, grid_size)


def frustum_cells(
    depth_bins: Tensor,
    intrinsics: Tensor,
    camera_to_ego: Tensor,
    *,
    featmap_size: Sequence[int],
    image_size: Sequence[int],
    point_range: Sequence[float],
    grid_size: Sequence[int],
    image_augmentation: Tensor | None = None,
    bev_augmentation: Tensor | None = None,
    rounding: str = "floor",
) -> Tensor:
    choice("frustum_cells", "rounding", rounding, ("floor", "trunc"))
    v, u = (
        torch.linspace(0, size - 1, count, dtype=depth_bins.dtype, device=depth_bins.device)
        for size, count in zip(image_size, featmap_size, strict=True)
    )
    bins, v, u = torch.meshgrid(depth_bins, v, u, indexing="ij")
    points = torch.stack([u, v, bins]).flatten(1)  # [3, D * H * W], and then one such for each camera
    if image_augmentation is not None:
        points = image_augmentation[..., :3, :3].inverse() @ (points - image_augmentation[..., :3, 3:])
    points = torch.cat([points[..., :2, :] * points[..., 2:, :], points[..., 2:, :]], dim=-2)
    if intrinsics.shape[3] == 4:
        points = points - intrinsics[..., :3, 3:]
    points = _moved(intrinsics[..., :3, :3].inverse() @ points, camera_to_ego)
    if bev_augmentation is not None:
        points = _moved(points, bev_augmentation[:, None])

    low, high = points.new_tensor(point_range).view(2, 3, 1)
    counts = points.new_tensor(grid_size[::-1]).view(3, 1)
    cells = (points - low) * counts / (high - low)
    cells = cells.floor() if rounding == "floor" else cells.trunc()
    inside = ((cells >= 0) & (cells < counts)).all(dim=2)
    x, y, z = cells.int().unbind(dim=2)
    index: Tensor = (z * grid_size[1] + y) * grid_size[2] + x
    return index.where(inside, -1).view(*x.shape[:2], *bins.shape)


def frustum_pool(feats: Tensor, depth: Tensor, cells: Tensor, grid_size: Sequence[int]) -> Tensor:
    batch_size, _, num_channels, _, _ = feats.shape
    cells = cells.expand(depth.shape)
    batch, camera, bin, y, x = points = (cells >= 0).nonzero(as_tuple=True)
    terms = depth[batch, camera, bin, y, x, None] * feats[batch, camera, :, y, x]
    grid = feats.new_zeros(batch_size, math.prod(grid_size), num_channels)
    grid = grid.index_put((batch, cells[points].long()), terms, accumulate=True)
    return grid.view(batch_size, *grid_size, num_channels).movedim(-1, 1).contiguous()


def _moved(points: Tensor, matrices: Tensor) -> Tensor:
    return matrices[..., :3, :3] @ points + matrices[..., :3, 3:]
