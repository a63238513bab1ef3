"""Gives camera colours a place in space, from the LiDAR's depth. It does not look at the boxes."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from driveops.cli.demo.bev import CELL, LAYER_HEIGHT, LAYERS, BevGrid
from driveops.cli.frames import Camera, Frame, project
from driveops.cli.frames.camera import in_image

_OBSTACLE_HEIGHTS = (0.35, (LAYERS - 0.5) * LAYER_HEIGHT)  # metres above the ground
_NEAREST_OBSTACLE = 1.5  # metres of depth; closer returns come from the vehicle itself
_SPREAD = 0.65  # metres
_DEPTH_BIN = 0.007  # radians: a little more than the step of a spinning LiDAR


def lift(frame: Frame, grid: BevGrid) -> tuple[Tensor, Tensor]:
    """Return samples [N, 3], whose z is their height above the ground, and their colours [N, 3] in [0, 1]."""
    plane = _fit_ground(frame.points)
    heights = frame.points[:, 2] - _ground_level(frame.points, plane)
    obstacles = frame.points[(heights > _OBSTACLE_HEIGHTS[0]) & (heights < _OBSTACLE_HEIGHTS[1])]
    ground = grid.cell_centres().flatten(0, 1)
    ground[:, 2] = _ground_level(ground, plane)

    views = zip(frame.cameras, frame.images, strict=True)
    lifted = [part for camera, image in views for part in _lift_view(camera, image, ground, obstacles)]
    samples, colours = (torch.cat(parts) for parts in zip(*lifted, strict=True))
    samples[:, 2] -= _ground_level(samples, plane)
    return samples, colours


def _fit_ground(points: Tensor) -> Tensor:
    """(a, b, c) of the plane z = a x + b y + c, refitted to ever closer points from a low level start."""
    has_return = points.any(dim=1)  # drivers write zeros for a beam without one
    points = (points[has_return] if has_return.any() else points).double()
    start = points[:, 2].kthvalue(len(points) // 5 + 1).values
    plane = torch.tensor([0.0, 0.0, 1.0]) * start.view(1)
    for band in (0.4, 0.3, 0.2, 0.1):
        close = points[(points[:, 2] - _ground_level(points, plane)).abs() < band]
        design = torch.cat([close[:, :2], torch.ones_like(close[:, :1])], dim=1)
        plane = torch.linalg.pinv(design) @ close[:, 2]
    return plane.float()


def _ground_level(points: Tensor, plane: Tensor) -> Tensor:
    return points[:, :2] @ plane[:2] + plane[2]


def _lift_view(
    camera: Camera, image: Tensor, ground: Tensor, obstacles: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """(samples, colours) of the ground that `camera` sees past the obstacles, and of the obstacles."""
    obstacles, obstacle_uv, obstacle_depth = _in_view(camera, obstacles)
    ground, ground_uv, ground_depth = _in_view(camera, ground)
    free_depth = _free_depth(camera, obstacle_uv, obstacle_depth)
    open_ground = ground_depth < _look_up(free_depth, ground_uv)

    spread = _spread(obstacles, camera)
    obstacle_colours = _look_up(image, obstacle_uv).T.repeat_interleave(spread.shape[1], dim=0)
    return [
        (ground[open_ground], _look_up(image, ground_uv[open_ground]).T / 255),
        (spread.flatten(0, 1), obstacle_colours / 255),
    ]


def _in_view(camera: Camera, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The `points` [n, 3] that fall on the image, with their uv [n, 2] and depth [n]."""
    uv, depth = (projection[:, 0] for projection in project([camera], points))
    seen = in_image(uv) & (depth > _NEAREST_OBSTACLE)
    return points[seen], uv[seen], depth[seen]


def _free_depth(camera: Camera, uv: Tensor, depth: Tensor) -> Tensor:
    """A coarse image of how far the camera sees before it meets an obstacle."""
    step = max(_DEPTH_BIN * abs(float(camera.cam2img[0, 0])), 1.0)  # pixels
    height, width = int(camera.height / step) + 1, int(camera.width / step) + 1
    nearest = torch.full((height * width,), torch.inf)
    nearest.scatter_reduce_(0, _flat_index(uv, height, width), depth, "amin")
    # Each return stands for the gaps around it, and for all below it: windows and dark paint return nothing.
    closed = -max_pool2d(-nearest.view(1, height, width), (5, 3), stride=1, padding=(2, 1))[0]
    return closed.cummin(dim=0).values


def _spread(points: Tensor, camera: Camera) -> Tensor:
    """Smear `points` [n, 3] away from the camera, as a model's depth distribution does, [n, samples, 3]."""
    away = normalize((points - camera.position.float()) * torch.tensor([1.0, 1.0, 0.0]), dim=1)
    across = away[:, [1, 0, 2]] * torch.tensor([-1.0, 1.0, 0.0])
    steps = torch.cartesian_prod(torch.arange(0, _SPREAD, 0.8 * CELL), torch.tensor([-0.4, 0.4]) * CELL)
    return points[:, None] + steps @ torch.stack([away, across], dim=1)


def _look_up(image: Tensor, uv: Tensor) -> Tensor:
    """The pixels [..., n] of `image` [..., H, W] at `uv` [n, 2]."""
    return image.flatten(-2)[..., _flat_index(uv, *image.shape[-2:])]


def _flat_index(uv: Tensor, height: int, width: int) -> Tensor:
    return (uv[:, 1] * height).long() * width + (uv[:, 0] * width).long()
