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
        # A weightless corner matters only to the gradient, and adds not even an infinity to the value.
        samples = samples + weight[:, None] * values.where(values.isfinite() | (weight[:, None] != 0), 0)
    return samples


def interpolate_inside(rows: Tensor, sizes: Sequence[int], positions: Sequence[Tensor]) -> Tensor:
    """The same values, but a position of exactly -1 is outside, and so has no gradient."""
    return interpolate(rows, sizes, [position.where(position > -1, -2) for position in positions])


def interpolate_clamped(image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Bilinear samples `[..., C]` of `image`, `[C, H, W]`, whose edges reach one pixel further; then 0."""
    num_channels, height, width = image.shape
    inside = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    clamped = y.flatten().clamp(0, height - 1), x.flatten().clamp(0, width - 1)
    samples = interpolate(image.flatten(1).T, (height, width), clamped).view(*x.shape, num_channels)
    return samples.where(inside[..., None], 0)


def largest_samples(image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """`[bins, C]`: of such samples at `[bins, samples]`, the first NaN or else the first largest; or 0."""
    samples = interpolate_clamped(image, y, x)
    if samples.shape[1] == 0 or image.numel() == 0:
        return samples.sum(dim=1)
    # Samples between equal pixels are equal, whatever rounding makes of them.
    rounding = 16 * torch.finfo(image.dtype).eps * image.detach().nan_to_num(0, 0, 0).abs().max()
    largest = samples.detach().amax(dim=1, keepdim=True)
    tied = (samples >= largest - rounding) | samples.isnan()
    return samples.gather(1, tied.byte().argmax(dim=1, keepdim=True))[:, 0]
