"""The grid that a plan of `frustum_cells` was made for.

Its numbers are as valid in any larger or reshaped grid, so the tensor carries a note of its own.
"""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

_NOTE = "_driveops_grid"


def note_grid(cells: Tensor, grid_size: Sequence[int]) -> None:
    # A size that is being traced must not be read.
    if not torch.compiler.is_compiling() and all(isinstance(size, Integral) for size in grid_size):
        setattr(cells, _NOTE, tuple(map(int, grid_size)))


def require_noted_grid(cells: Tensor, grid_size: Sequence[int]) -> None:
    if torch.compiler.is_compiling():
        return
    planned = getattr(cells, _NOTE, None) or getattr(getattr(cells, "_base", None), _NOTE, None)
    if planned is not None and planned != tuple(grid_size):
        raise ValueError(
            f"frustum_pool: grid_size must be {list(planned)}, for which frustum_cells made the plan, "
            f"got {list(grid_size)}"
        )
