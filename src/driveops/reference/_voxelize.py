from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops._arguments import REDUCTIONS, choice
from driveops.reference._common.clouds import arithmetic_dtype, cloud_sizes


def voxel_coords(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    point_counts: Tensor | None = None,
) -> Tensor:
    size, low, high = (
        torch.tensor([*voxel_size, *point_range], dtype=torch.float32).to(points.device).split(3)
    )
    num_cells = ((high - low) / size + 0.5).floor()
    cells = ((points.detach().flatten(0, -2)[:, :3].to(arithmetic_dtype(points)) - low) / size).floor()
    inside = ((cells >= 0) & (cells < num_cells)).all(dim=1, keepdim=True)
    sizes = torch.tensor(cloud_sizes(points, point_counts), dtype=torch.int64, device=points.device)
    coords = torch.cat([torch.repeat_interleave(sizes)[:, None], cells.flip(1)], dim=1)
    return coords.where(inside, -1).int().view(*points.shape[:-1], 4)


def voxelize_dynamic(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    max_voxels: int | None = None,
    point_counts: Tensor | None = None,
    padded: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    max_voxels = None if max_voxels == -1 else max_voxels
    coords = voxel_coords(points, voxel_size, point_range, point_counts=point_counts).view(-1, 4)
    inside = (coords[:, 0] >= 0).nonzero()[:, 0]
    cloud, z, y, x = coords[inside].long().unbind(dim=1)
    cells = ((z << 42) | (y << 21) | x).unique(return_inverse=True)[1]
    distinct, group, sizes = (cloud * len(inside) + cells).unique(return_inverse=True, return_counts=True)
    first_rows, order = (
        torch.zeros_like(distinct).scatter_reduce(0, group, inside, "amin", include_self=False).sort()
    )

    clouds = coords[first_rows, 0]
    in_cloud = torch.arange(len(order), device=points.device) - torch.searchsorted(clouds, clouds)
    is_kept = in_cloud < (len(order) if max_voxels is None else max_voxels)
    numbers = torch.empty_like(order).index_put((order,), (is_kept.cumsum(0) - 1).where(is_kept, -1))
    indices = inside.new_full((len(coords),), -1).index_put((inside,), numbers[group])

    capacity = len(coords) if max_voxels is None else max_voxels * len(cloud_sizes(points, point_counts))
    spare = capacity - int(is_kept.sum()) if padded else 0
    return (
        indices.view(points.shape[:-1]),
        F.pad(coords[first_rows[is_kept]], (0, 0, 0, spare), value=-1),
        F.pad(sizes[order[is_kept]].int(), (0, spare)),
    )


def voxelize(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    max_points: int,
    *,
    max_voxels: int | None = None,
    point_counts: Tensor | None = None,
    padded: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    indices, coords, sizes = voxelize_dynamic(
        points, voxel_size, point_range, max_voxels=max_voxels, point_counts=point_counts, padded=padded
    )
    voxel, rows = indices.flatten().sort(stable=True)
    rank = torch.arange(len(rows), device=points.device) - torch.searchsorted(voxel, voxel)
    is_kept = (voxel >= 0) & (rank < max_points)
    voxels = points.new_zeros(len(coords), max_points, points.shape[-1])
    voxels = voxels.index_put_((voxel[is_kept], rank[is_kept]), points.flatten(0, -2)[rows[is_kept]])
    return voxels, coords, sizes.clamp(max=max_points)


def voxel_reduce(features: Tensor, indices: Tensor, num_voxels: int, *, mode: str = "max") -> Tensor:
    choice("voxel_reduce", "mode", mode, (*REDUCTIONS, "sum"))
    is_kept = (indices >= 0) & (indices < num_voxels)
    rows, voxel = features[is_kept], indices[is_kept].long()
    zeros = features.new_zeros(num_voxels, features.shape[-1])
    if mode != "max":
        sizes = voxel.bincount(minlength=num_voxels).clamp(min=1)[:, None]
        return zeros.index_add(0, voxel, rows) / (sizes if mode == "mean" else 1)
    targets = voxel[:, None].expand_as(rows)
    maxima = zeros.scatter_reduce(0, targets, rows.detach(), "amax", include_self=False)
    numbers = torch.arange(len(rows), device=rows.device)[:, None]
    candidates = numbers.where((rows == maxima[voxel]) | rows.isnan(), len(rows))
    argmax = targets.new_full(zeros.shape, len(rows)).scatter_reduce(0, targets, candidates, "amin")
    return F.pad(rows, (0, 0, 0, 1)).gather(0, argmax)
