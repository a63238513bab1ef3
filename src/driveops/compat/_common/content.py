"""Bad content in a tensor that no native operator sees."""

import torch
from torch import Tensor

from driveops.interop import require_in_graph


def refuse_content(result: Tensor, is_bad: Tensor, message: str) -> Tensor:
    """`result`, unless any of `is_bad`, which broadcasts against it, is set.

    As with the native operators, that raises on the CPU. Where reading it would wait for a GPU or break a
    graph, it gives NaN instead.
    """
    if torch.compiler.is_compiling() or not is_bad.is_cpu or type(is_bad) is not Tensor:
        return result.masked_fill(is_bad, torch.nan)
    if torch.func.debug_unwrap(is_bad).any():  # under vmap, that of any sample
        raise ValueError(message)
    return result


def required(values: Tensor, is_bad: Tensor, message: str) -> Tensor:
    """`values`, through a step of an exported graph that raises if any of `is_bad` is set."""
    return values.where(require_in_graph(~is_bad.any(), message), values.new_zeros(()))
