"""Checks of a tensor's values in functions that are written in torch. None waits for a GPU."""

import torch
from torch import Tensor

from driveops._torch_internals import are_functorch_transforms_active, is_tracing


def is_readable(tensor: Tensor) -> bool:
    """Whether Python can read the values without a wait, and without making them constants of a graph."""
    if torch.compiler.is_compiling() or are_functorch_transforms_active() or is_tracing():
        return False
    return type(tensor) is Tensor and tensor.is_cpu


def require_if_readable(condition: Tensor, message: str) -> None:
    """Raises unless all of `condition` is true. Where that cannot be read, the caller must give NaN.

    A failed `assert_async` would end all use of a GPU, and in one of Inductor's parallel loops the process.
    """
    if is_readable(condition) and not condition.all():
        raise ValueError(message)
