"""The grid that a plan of `frustum_cells` was made for.

Its cells are also valid in any larger or reshaped grid, so the tensor carries the size as an attribute.
"""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

_ATTRIBUTE = "_driveops_grid"


def tag_with_grid(cells: Tensor, grid_size: Sequence[int]) -> None:
    # A size that is being traced must not be read.
    if not torch.compiler.is_compiling() and all(isinstance(size, Integral) for size in grid_size):
        setattr(cells, _ATTRIBUTE, tuple(map(int, grid_size)))


def check_tagged_grid(cells: Tensor, grid_size: Sequence[int]) -> None:
    if torch.compiler.is_compiling():
        return
    planned = getattr(cells, _ATTRIBUTE, None) or getattr(getattr(cells, "_base", None), _ATTRIBUTE, None)
    if planned is not None and planned != tuple(grid_size):
        raise ValueError(
            f"frustum_pool: grid_size must be {list(planned)}, for which frustum_cells made the plan, "
            f"got {list(grid_size)}"
        )
