"""Tells how many columns a flat run of LiDAR values has: each column has values of its own kind."""

import torch
from torch import Tensor

_MAX_COLUMNS = 16
_MIN_ROWS = 16  # fewer can form any pattern


def apparent_columns(values: Tensor, declared: int) -> int:
    """`declared`, which divides `len(values)`, unless `values` [n] clearly have another number of columns."""
    values = values.double().nan_to_num(0, 0, 0)
    counts = [n for n in range(3, _MAX_COLUMNS + 1) if len(values) % n == 0 and len(values) >= n * _MIN_ROWS]

    # Beams without a return may recur in a pattern of their own, so their rows get the columns' means.
    rows = values.asinh().view(-1, declared)
    rows = torch.stack([rows, rows.abs()])  # a column may stand out by its mean or by its spread
    has_return = rows[0, :, :3].any(dim=1)
    levels = rows.where(has_return[:, None], rows[:, has_return].mean(dim=1, keepdim=True).nan_to_num())

    own, rivals = _explained(levels, declared), {}
    for count in counts:
        share, by_chance = _explained(levels, count), 5 * count / len(values)
        if (
            count % declared == 0
        ):  # explains much more also where the beams fire in turn, which proves nothing
            is_rival = declared < count <= 3 * declared and _has_attribute_rows(
                values.view(-1, count // declared, declared)
            )
        elif declared % count == 0:  # cannot explain more, but may explain as much
            is_rival = by_chance < 0.02 and share > max(0.995 * own - by_chance / 2, 0.1)
        else:
            is_rival = share > 1.2 * own + 0.02 + by_chance
        if is_rival:
            rivals[count] = share * (1 - count / 40)  # a near tie goes to the lower count
    return max(rivals, key=rivals.__getitem__, default=declared)


def is_transposed(values: Tensor, columns: int) -> bool:
    """Whether `values` [n] clearly hold all of x, then all of y, and so on."""
    if len(values) < columns * _MIN_ROWS:
        return False
    levels = values.double().nan_to_num(0, 0, 0).asinh()
    levels = torch.stack([levels, levels.abs()])
    by_planes = _explained(levels.view(2, columns, -1).mT.contiguous(), columns)
    return by_planes > 10 * _explained(levels, columns) + 0.05 + 5 * columns / len(values)


def _explained(levels: Tensor, count: int) -> float:
    """The share of the variance of `levels` [2, ...] that lies between `count` columns."""
    rows = levels.view(2, -1, count)
    between = rows.mean(dim=1).var(dim=1, correction=0).sum()
    return float(between / rows.var(dim=(1, 2), correction=0).sum().clamp(min=1e-12))


def _has_attribute_rows(groups: Tensor) -> bool:
    """Whether in `groups` [n, rows, columns] the first row starts with a position and the second does not.

    Intensities, rings, times, colours and normals are never below -1. Many positions are.
    """
    is_low = (groups[..., :3] < -1).any(dim=2)
    return bool(is_low[:, 0].double().mean() > 0.25 and groups[:, 1, :3].any() and not is_low[:, 1].any())
