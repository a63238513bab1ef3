"""What the demo derives from a frame's boxes."""

from collections import Counter

import torch
from torch import Tensor

from driveops.cli.demo.bev import SIDE, BevGrid
from driveops.cli.frames import Camera, Frame, project
from driveops.cli.frames.boxes import count_points, from_box_axes, stack_xyz, turn
from driveops.cli.frames.camera import in_image

MAX_CLOSE_UPS = 8
_TILES = (12, 20)  # rows and columns
_UNIT_CORNERS = torch.cartesian_prod(*[torch.tensor([-0.5, 0.5])] * 3)


def choose_boxes(frame: Frame, grid: BevGrid) -> list[int]:
    """Boxes that are on the map and in a camera's view, favouring many LiDAR points and a mix of labels."""
    centres = frame.boxes[:, :3]
    uv, _ = project(frame.cameras, centres)
    candidates = (in_image(grid.to_pixels(centres) / SIDE) & in_image(uv).any(dim=1)).nonzero()[:, 0]
    counts, order = count_points(frame.points, frame.boxes[candidates]).sort(descending=True, stable=True)
    rank_in_label: Counter[str] = Counter()
    scores: dict[int, float] = {}
    for index, count in zip(candidates[order].tolist(), counts.tolist(), strict=True):
        rank_in_label[frame.labels[index]] += 1
        scores[index] = count / rank_in_label[frame.labels[index]]
    return sorted(scores, key=lambda index: -scores[index])[:MAX_CLOSE_UPS]


def key_points(boxes: Tensor) -> Tensor:
    """Four points in each tile of a box's upright section that faces the LiDAR, [n, rows, columns, 4, 3]."""
    bearings = torch.atan2(boxes[:, 1], boxes[:, 0])
    aspect = boxes[:, 6] - bearings
    widths = boxes[:, 3] * aspect.sin().abs() + boxes[:, 4] * aspect.cos().abs()
    sizes = torch.stack([torch.zeros_like(widths), widths, boxes[:, 5]], dim=1)

    # Fractions of the section, from its top left as the LiDAR sees it: [rows, 2] and [columns, 2].
    up, left = (0.5 - (torch.arange(2 * count).view(count, 2) + 0.5) / (2 * count) for count in _TILES)
    lattice = stack_xyz(torch.zeros(()), left[None, :, None, :], up[:, None, :, None]).view(-1, 3)
    points = boxes[:, None, :3] + turn(lattice * sizes[:, None], bearings[:, None])
    return points.view(len(boxes), *_TILES, 4, 3)


def image_boxes(camera: Camera, boxes: Tensor) -> Tensor:
    """The bounds (x1, y1, x2, y2) of the boxes that `camera` sees, [m, 4].

    They are whole pixels, so float32 and float64 agree on which cell holds a centre.
    """
    corners = from_box_axes(_UNIT_CORNERS * boxes[:, None, 3:6], boxes[:, None])
    uv, depth = project([camera], corners)
    pixels = (uv[:, :, 0].clamp(0, 1) * torch.tensor([camera.width, camera.height])).round()
    low, high = pixels.amin(dim=1), pixels.amax(dim=1)
    seen = (depth[:, :, 0] > 0).all(dim=1) & (low < high).all(dim=1)
    return torch.cat([low, high], dim=1)[seen]
