"""A ray's voxels, from a sort of all the faces that it crosses. The geometry is always in float64."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


def cast_rays(
    origins: Tensor, directions: Tensor, occupancy: Tensor, *, threshold: float = 0.5
) -> tuple[Tensor, Tensor, Tensor]:
    path = _path(origins, directions, occupancy)
    is_hit = path.is_inside & (path.values.to(occupancy.dtype) > threshold)
    is_end = is_hit | path.is_last
    place = is_end.byte().argmax(dim=2, keepdim=True)
    is_found = is_end.any(dim=2, keepdim=True)
    distances = torch.cat([path.enter.gather(2, place), path.leave.gather(2, place)], dim=2)
    voxels = path.voxels.gather(2, place).where(is_found, -1)[..., 0]
    return distances.where(is_found, 0).to(origins.dtype), voxels, is_hit.any(dim=2)


def render_rays(origins: Tensor, directions: Tensor, densities: Tensor) -> Tensor:
    path = _path(origins, directions, densities)
    may_pass = path.is_inside & ~path.is_last
    thickness = path.values.where(may_pass, 0) * (path.leave - path.enter).where(may_pass, 0)
    passes = (-thickness.cumsum(dim=2)).exp()
    reaches = F.pad(passes[..., :-1], (1, 0), value=1)
    stops = reaches - passes.where(may_pass, 0)
    return (stops * path.leave).where(path.is_inside, 0).sum(dim=2).to(origins.dtype)


class _Path(NamedTuple):
    """Each is `[B, M, X + Y + Z + 2]`: the stretches between a ray's consecutive faces."""

    enter: Tensor
    leave: Tensor
    voxels: Tensor
    values: Tensor
    is_inside: Tensor
    is_last: Tensor


def _path(origins: Tensor, directions: Tensor, grid: Tensor) -> _Path:
    origins, directions = (each.double().flip(2) for each in (origins, directions))  # z, y, x
    sizes = torch.tensor(grid.shape[1:], device=grid.device)
    axes = torch.arange(3, device=grid.device).repeat_interleave(sizes + 1)
    counts = torch.cat([torch.arange(size + 1, device=grid.device) for size in grid.shape[1:]])

    with torch.no_grad():
        origin, direction = origins[..., axes], directions[..., axes]
        faces = counts.where(direction >= 0, sizes[axes] - counts)
        is_behind = (faces <= origin) == (direction >= 0)
        distances = ((faces - origin) / direction).where(direction != 0, torch.inf)
        distances, order = distances.masked_fill(is_behind, -torch.inf).sort(dim=2, stable=True)
        axes, faces = axes[order], faces.gather(2, order)

        # On each axis, from how many of its faces a stretch has behind it.
        coords = F.one_hot(axes[..., :-1], 3).cumsum(dim=2) - 1
        coords = coords.where(directions[:, :, None] >= 0, sizes - 1 - coords)
        is_inside = ((coords >= 0) & (coords < sizes)).all(dim=3) & (distances[..., 1:] >= 0)
        is_valid = torch.cat([origins, directions], dim=2).isfinite().all(dim=2, keepdim=True)
        is_inside &= is_valid & ~(is_inside & distances[..., 1:].isinf()).any(dim=2, keepdim=True)
        is_last = is_inside & ~F.pad(is_inside[..., 1:], (0, 1))
        voxels = ((coords[..., 0] * sizes[1] + coords[..., 1]) * sizes[2] + coords[..., 2]).where(
            is_inside, 0
        )
        is_used = distances.isfinite() & (F.pad(is_inside, (1, 0)) | F.pad(is_inside, (0, 1)))

    # The same distances again, for autograd, which must not meet the unused faces' divisions by 0.
    gaps = (faces - origins.gather(2, axes)).where(is_used, 0)
    distances = gaps / directions.gather(2, axes).where(is_used, 1)
    values = F.pad(grid.flatten(1).double(), (0, 1)).gather(1, voxels.flatten(1)).view_as(voxels)
    return _Path(distances[..., :-1], distances[..., 1:], voxels, values, is_inside, is_last)
