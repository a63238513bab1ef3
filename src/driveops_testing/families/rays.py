"""What the operators on rays share: small grids for the suite, and RayIoU's job for the benchmark."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import Extremes

SIZES = {"rays": 29, "batch": 2, "depth": 3, "height": 5, "width": 7}
LARGE_SIZES = {"rays": 1200, "depth": 6, "height": 14, "width": 17}

# Occ3D-nuScenes: the lowest corner from the LiDAR and the voxel's side, in metres, and the sizes in x, y, z.
_CORNER, _VOXEL_SIZE, _SIDES = (-40.0, -40.0, -2.8), 0.4, (200, 200, 16)


def draw_rays(rays: int, batch: int, depth: int, height: int, width: int) -> Arguments:
    """Some start outside, mostly facing the grid. Half lie on a lattice: on faces and through edges."""
    sides = torch.tensor([width, height, depth])
    origins = (torch.rand(batch, rays, 3, dtype=torch.float64) * 1.4 - 0.2) * sides
    directions = torch.randn(batch, rays, 3, dtype=torch.float64)
    directions += directions.sign() / 4  # which keeps the gradients within float16
    is_turned = ((origins < 0) | (origins > sides)) & (torch.rand_like(origins) < 0.8)
    directions = directions.copysign(sides / 2 - origins).where(is_turned, directions)
    is_free = torch.rand(batch, rays, 1) < 0.5
    return {
        "origins": origins.where(is_free, (2 * origins).round() / 2),
        "directions": directions.where(is_free, directions.round()),
    }


def ray_extremes(name: str, grid: Tensor, variables: tuple[str, ...]) -> Extremes:
    """For a grid `[1, n, n, n]`, with n * n rays."""
    n = grid.shape[1]
    usual = {"origins": torch.rand(1, n * n, 3) * n, "directions": torch.randn(1, n * n, 3), name: grid}
    changes = equal_and_outlier(usual, "origins", "directions") | {
        "an empty grid": {name: torch.zeros_like(grid)},
        "a full grid": {name: torch.full_like(grid, 100)},
        "far origins": {"origins": usual["origins"] - 1e6 * usual["directions"]},
        "no directions": {"directions": torch.zeros(1, n * n, 3)},
    }
    return Extremes(usual, changes, variables)


def lidar_job(sweep: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """RayIoU's rays from one pose, and the voxels `[1, Z, Y, X]` that hold a point or the road.

    There are 39 rings of 360 rays, or fewer for a small sweep. Their distances are in metres.
    """
    corner, sides = torch.tensor(_CORNER), torch.tensor(_SIDES)
    coords = ((sweep - corner) / _VOXEL_SIZE).floor()
    x, y, z = coords[((coords >= 0) & (coords < sides)).all(dim=1)].long().unbind(dim=1)
    occupancy = torch.zeros(1, *reversed(_SIDES))
    occupancy[0, z, y, x] = occupancy[0, :2] = 1

    steep = -torch.arange(1, 11).reciprocal().atan()
    pitches = torch.cat([steep, steep[-1] + (steep[-1] - steep[-2]) * torch.arange(1, 30)])
    count = min(360, len(sweep) // len(pitches) + 1)
    pitch, azimuth = torch.cartesian_prod(pitches, torch.arange(count) * 2 * math.pi / count).unbind(dim=1)
    directions = torch.stack([pitch.cos() * azimuth.cos(), pitch.cos() * azimuth.sin(), pitch.sin()], dim=1)
    origin = (torch.tensor([0.9858, 0.01, 0.04]) - corner) / _VOXEL_SIZE
    return origin.repeat(1, len(directions), 1), directions[None] / _VOXEL_SIZE, occupancy


def describe_job(directions: Tensor) -> str:
    return f"{directions.shape[1]:,} rays through {'x'.join(map(str, _SIDES))} voxels"


def march(
    origins: Tensor,
    directions: Tensor,
    grid: Tensor,
    visit: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor],
) -> None:
    """In stock torch, for one sample's rays that start inside: all take a step at once, until they end.

    `visit(rays, voxels, enter, leave)` says which of them go on.
    """
    origins, directions = origins[0].double().flip(1), directions[0].double().flip(1) + 0.0
    sizes = torch.tensor(grid.shape[1:], device=grid.device)
    strides = torch.tensor([grid.shape[2] * grid.shape[3], grid.shape[3], 1], device=grid.device)
    signs, coords = torch.where(directions < 0, -1, 1), origins.floor().long()
    ahead, periods = (coords + (signs > 0) - origins) / directions, directions.reciprocal().abs()
    remaining, steps = coords.where(signs < 0, sizes - 1 - coords), signs * strides
    rays, voxels = torch.arange(len(origins), device=grid.device), (coords * strides).sum(dim=1)
    enter = torch.zeros_like(origins[:, 0])
    while len(rays):
        leave, axis = ahead.min(dim=1)
        axis = axis[:, None]
        left = remaining.gather(1, axis) - 1
        goes_on = visit(rays, voxels, enter, leave) & (left[:, 0] >= 0)
        remaining.scatter_(1, axis, left)
        ahead.scatter_add_(1, axis, periods.gather(1, axis))
        voxels, enter = voxels + steps.gather(1, axis)[:, 0], leave
        if not goes_on.all():
            kept = goes_on.nonzero()[:, 0]
            state = rays, voxels, enter, ahead, periods, remaining, steps
            rays, voxels, enter, ahead, periods, remaining, steps = (x.index_select(0, kept) for x in state)
