from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def scatter_pillars(
    features: Tensor, coords: Tensor, grid_size: Sequence[int], *, channels_last: bool = False
) -> Tensor:
    batch_size, height, width = grid_size
    positions = coords[:, [0, 2, 3]].long()
    rows = ((positions >= 0) & (positions < positions.new_tensor(grid_size))).all(dim=1).nonzero()[:, 0]
    b, y, x = positions[rows].unbind(dim=1)
    # Each cell's last row, counted from 1. An empty cell takes a row of zeros in front of those.
    winners = rows.new_zeros(batch_size * height * width)
    winners.scatter_reduce_(0, (b * height + y) * width + x, rows + 1, "amax")
    canvas = F.pad(features, (0, 0, 1, 0))[winners.view(*grid_size)].permute(0, 3, 1, 2)
    return canvas.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
