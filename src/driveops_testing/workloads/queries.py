"""Where the queries of a bird's-eye-view grid look."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from driveops.cli.frames import Camera, project
from driveops.cli.frames.camera import in_image


def cell_centres(rows: int, columns: int) -> Tensor:
    """`[rows * columns, 2]`: x and y as fractions of the grid."""
    y, x = torch.meshgrid(*((torch.arange(count) + 0.5) / count for count in (rows, columns)), indexing="ij")
    return torch.stack([x, y], dim=-1).view(-1, 2)


def pillars_in_view(
    rig: Sequence[Camera], centres: Tensor, extent: Sequence[float], heights: Tensor
) -> Tensor:
    """`[cameras, queries, heights, 2]`: the pillars that each camera sees, padded with zeros."""
    ground = ((centres - 0.5) * torch.tensor(extent))[:, None].expand(-1, len(heights), -1)
    points = torch.cat([ground, heights[:, None].expand(len(centres), -1, -1)], dim=-1)
    uv = project(rig, points)[0].movedim(2, 0)
    return pad_sequence([own[in_image(own).any(dim=1)] for own in uv], batch_first=True)


def level_tables(levels: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    shapes = torch.tensor(levels)
    return shapes, shapes.prod(dim=1).cumsum(0) - shapes.prod(dim=1)
