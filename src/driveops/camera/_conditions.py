"""Checks of a tensor's values in functions that are written in torch. None waits for a GPU."""

import torch
from torch import Tensor

from driveops._torch_internals import are_functorch_transforms_active, assert_async, is_tracing


def is_readable(tensor: Tensor) -> bool:
    """Whether Python can read the values without a wait, and without making them constants of a graph."""
    if torch.compiler.is_compiling() or are_functorch_transforms_active() or is_tracing():
        return False
    return type(tensor) is Tensor and tensor.is_cpu


def require_on_cpu(condition: Tensor, message: str) -> None:
    """Raises unless all of `condition` is true. Where that cannot be read, the caller must give NaN."""
    if is_readable(condition):
        if not condition.all():
            raise ValueError(message)
    elif condition.is_cpu and torch.compiler.is_compiling():  # on a GPU, a failure would end all use of it
        assert_async(condition.all(), message)
