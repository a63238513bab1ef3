"""An operator's keyword arguments, and functions over the tensors among them."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

Arguments = dict[str, Any]

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def tensor_names(arguments: Arguments) -> list[str]:
    return [name for name, value in arguments.items() if torch.is_tensor(value)]


def map_tensors(arguments: Arguments, function: Callable[[Tensor], Tensor]) -> Arguments:
    return arguments | {name: function(arguments[name]) for name in tensor_names(arguments)}


def cast(arguments: Arguments, dtype: torch.dtype) -> Arguments:
    """Converts the floating-point tensors."""
    return map_tensors(arguments, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


def with_int32_indices(arguments: Arguments) -> Arguments:
    return map_tensors(arguments, lambda tensor: tensor.int() if tensor.dtype == torch.int64 else tensor)


def with_gradients(arguments: Arguments, variables: Iterable[str]) -> Arguments:
    return arguments | {name: arguments[name].detach().requires_grad_() for name in variables}


def channels_last(tensor: Tensor, axis: int = 1) -> Tensor:
    """The same values, with `axis` innermost in memory."""
    return tensor.movedim(axis, -1).contiguous().movedim(-1, axis) if tensor.ndim > 1 else tensor


def as_tuple(results: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)
