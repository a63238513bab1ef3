from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import repeated


def draw_heatmaps(
    cells: Tensor, radii: Tensor, labels: Tensor, num_classes: int, map_size: int | Sequence[int]
) -> Tensor:
    return _draw(cells, radii, labels, num_classes, map_size, torch.float32)


def _draw(
    cells: Tensor,
    radii: Tensor,
    labels: Tensor,
    num_classes: int,
    map_size: int | Sequence[int],
    dtype: torch.dtype,
) -> Tensor:
    height, width = repeated(map_size, 2)
    heatmaps = cells.new_zeros(len(cells), num_classes, height, width, dtype=dtype)
    steps = torch.arange(max(height, width), dtype=torch.float64, device=cells.device)
    drawn = (radii >= 0) & (labels >= 0) & (labels < num_classes)
    peaks = (values.tolist() for values in (drawn.nonzero(), cells[drawn], radii[drawn], labels[drawn]))
    for (sample, _), (column, row), radius, label in zip(*peaks, strict=True):
        rows, columns = (
            slice(min(max(center - radius, 0), size), min(max(center + radius + 1, 0), size))
            for center, size in ((row, height), (column, width))
        )
        squared_distances = (steps[rows, None] - row).square() + (steps[columns] - column).square()
        sigma = (2 * radius + 1) / 6
        window = heatmaps[sample, label, rows, columns]
        window.copy_(window.maximum((-squared_distances / (2 * sigma**2)).exp()))
    return heatmaps
