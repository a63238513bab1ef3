"""Geometry of upright boxes: centre x, y, z, length, width, height, yaw."""

import torch
from torch import Tensor


def stack_xyz(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Vectors [..., 3] from coordinates that broadcast to [...]."""
    shape = (x + y + z).shape
    return torch.stack([x.expand(shape), y.expand(shape), z.expand(shape)], dim=-1)


def turn(vectors: Tensor, yaw: Tensor) -> Tensor:
    """Rotate `vectors` [..., 3] about z by `yaw`, which broadcasts against [...]."""
    x, y, z = vectors.unbind(dim=-1)
    cos, sin = yaw.cos(), yaw.sin()
    return stack_xyz(cos * x - sin * y, sin * x + cos * y, z)


def to_box_axes(points: Tensor, boxes: Tensor) -> Tensor:
    """`points` [..., 3] as metres ahead of, left of and above the centres of `boxes` [..., 7]."""
    return turn(points - boxes[..., :3], -boxes[..., 6])


def from_box_axes(offsets: Tensor, boxes: Tensor) -> Tensor:
    """The inverse of `to_box_axes`."""
    return turn(offsets, boxes[..., 6]) + boxes[..., :3]


def count_points(points: Tensor, boxes: Tensor) -> Tensor:
    """How many of `points` [N, 3] lie in each of `boxes` [n, 7], [n]."""
    counts = [int((to_box_axes(points, box).abs() <= box[3:6] / 2).all(dim=1).sum()) for box in boxes]
    return torch.tensor(counts, dtype=torch.int64)
