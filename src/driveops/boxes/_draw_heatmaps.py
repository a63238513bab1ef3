from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops._operator import define_operator


def draw_heatmaps(
    cells: Tensor, radii: Tensor, labels: Tensor, num_classes: int, map_size: int | Sequence[int]
) -> Tensor:
    """CenterNet's heat maps: in each cell, the maximum of Gaussians that are exactly 1 at their centres.

    A Gaussian covers a square of `2 * radius + 1` cells a side, with a standard deviation of a sixth of that.
    The square is clipped to the map, wherever its centre is, so no radius costs more than the map. Values are
    computed in float64 and rounded once. For 3-D boxes, `center_targets` finds the cells and radii too.

    Args:
        cells: `[B, N, 2]`, int32 or int64: the column and row of each centre.
        radii: `[B, N]`, int32 or int64, in cells. A negative one is skipped.
        labels: `[B, N]`, int32 or int64. One outside 0 to C - 1, such as -1, is skipped.
        num_classes: C.
        map_size: `(H, W)` in cells, or one number for both, at most 2^24.

    Returns:
        `[B, C, H, W]` float32, 0 where nothing is drawn.

    Example:
        >>> cells, radii, labels = torch.tensor([[[1, 0]]]), torch.tensor([[1]]), torch.tensor([[0]])
        >>> [round(value, 3) for value in draw_heatmaps(cells, radii, labels, 1, (1, 4)).flatten().tolist()]
        [0.135, 1.0, 0.135, 0.0]
    """
    heatmaps: Tensor = _op(cells, radii, labels, num_classes, repeated(map_size, 2))
    return heatmaps


def _fake(cells: Tensor, radii: Tensor, labels: Tensor, num_classes: int, map_size: list[int]) -> Tensor:
    return cells.new_empty(cells.shape[0], num_classes, *map_size, dtype=torch.float32)


_op = define_operator(
    "draw_heatmaps(Tensor cells, Tensor radii, Tensor labels, SymInt num_classes, SymInt[] map_size)"
    " -> Tensor",
    _fake,
)
