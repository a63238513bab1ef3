"""Casts the rays of a level sensor at upright boxes.

Ray (row, column) runs along (bearings[column], slopes[row]), for a level camera as for a spinning LiDAR.
So a box's footprint is intersected once a column and its height once a row, not both once a ray.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from driveops.cli.frames.boxes import to_box_axes, turn

NOTHING = -1


@dataclass(frozen=True)
class Rays:
    origin: Tensor  # [3]
    bearings: Tensor  # [columns, 3], with z = 0
    slopes: Tensor  # [rows]


def cast(rays: Rays, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Which of `boxes` [n, 7] each ray hits, or `NOTHING`, [rows, columns]; and where, [..., 3]."""
    origins = to_box_axes(rays.origin, boxes)[:, None]  # [n, 1, 3]
    half_sizes = boxes[:, None, 3:6] / 2
    bearings = turn(rays.bearings, -boxes[:, None, 6])  # [n, columns, 3]
    column_enter, column_leave = _cross_slabs(origins[..., :2], bearings[..., :2], half_sizes[..., :2])
    row_enter, row_leave = _cross_slabs(origins[..., 2:], rays.slopes[:, None], half_sizes[..., 2:])

    shape = (len(rays.slopes), len(rays.bearings))
    nearest, hit = torch.full(shape, torch.inf), torch.full(shape, NOTHING)
    crossed = (column_enter < column_leave) & (column_leave > 0)  # [n, columns]
    for box in crossed.any(dim=1).nonzero().flatten().tolist():
        first, last = crossed[box].nonzero()[[0, -1], 0].tolist()
        span = slice(first, last + 1)
        enter = torch.maximum(row_enter[box, :, None], column_enter[box, span])
        leave = torch.minimum(row_leave[box, :, None], column_leave[box, span])
        closer = (enter > 0) & (enter < leave) & (enter < nearest[:, span])
        nearest[:, span] = torch.where(closer, enter, nearest[:, span])
        hit[:, span].masked_fill_(closer, box)

    directions = rays.bearings + rays.slopes[:, None, None] * torch.tensor([0.0, 0.0, 1.0])
    return hit, rays.origin + nearest[..., None] * directions


def _cross_slabs(origins: Tensor, directions: Tensor, half_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The interval of t in which |origin + t direction| < half size, all along the last dimension."""
    low, high = (-half_sizes - origins) / directions, (half_sizes - origins) / directions
    return torch.minimum(low, high).amax(dim=-1), torch.maximum(low, high).amin(dim=-1)
