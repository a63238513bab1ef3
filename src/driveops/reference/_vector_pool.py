import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import choice, repeated
from driveops.reference._common.clouds import arithmetic_dtype


def vector_pool(
    features: Tensor,
    points: Tensor,
    queries: Tensor,
    pairs: Tensor,
    half_size: float,
    grid_size: int | Sequence[int],
    *,
    mode: str = "mean",
    cells: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    choice("vector_pool", "mode", mode, ("mean", "sum", "first"))
    grid, dtype = repeated(grid_size, 3), arithmetic_dtype(points, queries)
    sizes = len(queries), math.prod(grid)
    numbers = (pairs >= 0).all(dim=0).nonzero()[:, 0]
    query, point = pairs[:, numbers].long()
    offsets = points.detach().to(dtype)[point] - queries.detach().to(dtype)[query]
    cell = _cells(offsets, half_size, grid) if cells is None else cells[numbers].long()
    rows, is_taken = query * sizes[1] + cell, cell >= 0
    if mode == "first":
        earliest = rows.new_full((math.prod(sizes),), pairs.shape[1])
        earliest = earliest.scatter_reduce(0, rows[is_taken], numbers[is_taken], "amin")
        is_taken &= torch.isin(numbers, earliest)
    rows = rows[is_taken]
    counts = rows.bincount(minlength=math.prod(sizes))

    def pooled(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(counts), values.shape[1]).index_add(0, rows, values)
        scaled = sums / counts.clamp(min=1)[:, None] if mode == "mean" else sums
        return scaled.view(*sizes, values.shape[1])

    taken = cell.new_full(pairs.shape[1:], -1).index_put((numbers[is_taken],), cell[is_taken])
    pooled_offsets = pooled(offsets[is_taken]).to(features.dtype)
    return pooled(features[point[is_taken]]), pooled_offsets, counts.view(sizes).int(), taken.int()


def _cells(offsets: Tensor, half_size: float, grid: Sequence[int]) -> Tensor:
    reach, counts = offsets.new_tensor(half_size), offsets.new_tensor(grid)
    x, y, z = ((offsets + reach) / (2 * reach / counts)).floor().minimum(counts - 1).long().unbind(dim=1)
    return ((x * grid[1] + y) * grid[2] + z).where((offsets.abs() <= reach).all(dim=1), -1)
