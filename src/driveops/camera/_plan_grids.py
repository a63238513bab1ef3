"""The grid that a plan of `frustum_cells` was made for.

Its numbers are as valid in any larger or reshaped grid, so the tensor carries a note of its own. A copy has
none, and one that was written into may have been meant for another grid.
"""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from driveops._torch_internals import write_count

_NOTE = "_driveops_grid"


def note_grid(cells: Tensor, grid_size: Sequence[int]) -> None:
    # A size that is being traced must not be read.
    if not torch.compiler.is_compiling() and all(isinstance(size, Integral) for size in grid_size):
        setattr(cells, _NOTE, (_count_of_writes(cells), tuple(map(int, grid_size))))


def require_noted_grid(cells: Tensor, grid_size: Sequence[int]) -> None:
    if torch.compiler.is_compiling() or not hasattr(cells, _NOTE):
        return
    writes, planned = getattr(cells, _NOTE)
    if planned != tuple(grid_size) and writes == _count_of_writes(cells):
        raise ValueError(
            f"frustum_pool: grid_size must be {list(planned)}, for which frustum_cells made the plan, "
            f"got {list(grid_size)}"
        )


def _count_of_writes(cells: Tensor) -> int | None:
    return 0 if cells.is_inference() else write_count(cells)
