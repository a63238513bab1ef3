"""For code that runs while torch makes a graph of it."""

import torch
from torch import Tensor

from driveops.interop import torch_private


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]


def is_exporting() -> bool:
    """Not strictly: the Python runs as it is, on tensors without values."""
    return not torch.compiler.is_dynamo_compiling() and torch.compiler.is_exporting()


def assume_rows(tensor: Tensor) -> None:
    """A batch norm asks whether it has any, which stops an export if their number follows the data.

    An exported program raises if there are none. An ONNX graph has no such check, and needs none.
    """
    if isinstance(tensor.shape[0], torch.SymInt):
        torch_private("_check", bool)(tensor.shape[0] > 0)
