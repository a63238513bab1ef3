"""Tells whether torch is making a graph of the code that runs."""

import torch


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]


def is_exporting() -> bool:
    """In the usual way, which runs the Python as it is on tensors without values. A strict export reads it."""
    return not torch.compiler.is_dynamo_compiling() and torch.compiler.is_exporting()
