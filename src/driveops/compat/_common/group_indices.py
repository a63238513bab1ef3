"""The number of groups that a scatter's index names. The native operator would drop an index outside them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.compat._common.arguments import integer
from driveops.compat._common.content import required
from driveops.compat._tracing import is_exporting


def checked_groups(operator: str, argument: str, index: Tensor, size: int | None) -> tuple[Tensor, int]:
    """The `index` to use, and `size`, or without one as many groups as `index` needs."""
    if is_exporting():
        if size is None:
            size = integer(F.pad(index.flatten(), (0, 1), value=-1).max() + 1)  # it may be empty
        message = f"{operator}: {argument} must be at least 0, and below the output's length"
        return required(index, (index < 0) | (index >= size), message), size
    if size is not None and size < 0:
        raise ValueError(f"{operator}: dim_size must be at least 0, got {size}")
    if index.numel() == 0:
        return index, size or 0
    lowest, highest = torch.stack(index.aminmax()).tolist()
    if lowest < 0:
        raise ValueError(f"{operator}: {argument} must be at least 0, got {lowest}")
    if size is not None and highest >= size:
        raise ValueError(f"{operator}: {argument} must be below the output's length {size}, got {highest}")
    return index, int(highest) + 1 if size is None else size
