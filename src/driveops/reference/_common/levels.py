from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Table = Tensor | Sequence[Any]


def tables(spatial_shapes: Table, level_start_index: Table | None) -> tuple[Tensor, Tensor]:
    """Both as tensors. Without `level_start_index`, each map follows the one before."""
    shapes = torch.as_tensor(spatial_shapes)
    if level_start_index is not None:
        return shapes, torch.as_tensor(level_start_index)
    sizes = shapes[..., 0].long() * shapes[..., 1]
    return shapes, sizes.flatten().cumsum(0).view_as(sizes) - sizes
