import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor


def interpolate(rows: Tensor, sizes: Sequence[int], positions: Sequence[Tensor]) -> Tensor:
    """Multilinear samples `[M, C]` of one row-major map `[prod(sizes), C]`, with zeros around it.

    `positions` holds one `[M]` tensor per axis, with pixel i centred at i. NaN lies outside the map.
    """
    padded = torch.cat([rows, rows.new_zeros(1, rows.shape[1])])  # a corner outside reads the last row
    bounded = [p.nan_to_num(-2).clamp(-2, size + 1) for p, size in zip(positions, sizes, strict=True)]
    samples = rows.new_zeros(len(positions[0]), rows.shape[1])
    for sides in itertools.product((0, 1), repeat=len(sizes)):
        index = torch.zeros_like(positions[0], dtype=torch.long)
        inside = torch.ones_like(index, dtype=torch.bool)
        weight = torch.ones_like(positions[0])
        for position, size, side in zip(bounded, sizes, sides, strict=True):
            lower = position.detach().floor()
            pixel = lower.long() + side
            index = index * size + pixel
            inside = inside & (pixel >= 0) & (pixel < size)
            weight = weight * (position - lower if side else 1 - (position - lower))
        values = padded[index.where(inside, math.prod(sizes))]
        # A weightless corner matters only to the slope, and adds not even an infinity to the value.
        samples = samples + weight[:, None] * values.where(values.isfinite() | (weight[:, None] != 0), 0)
    return samples
