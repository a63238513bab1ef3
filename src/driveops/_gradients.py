"""What the operators' autograd callbacks, gradient functions and fake backward kernels share."""

from bisect import insort
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from driveops import grad

Gradients = tuple[Tensor | None, ...]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def export_to_grad(function: _Function) -> _Function:
    """Makes a function public in `driveops.grad`."""
    setattr(grad, function.__name__, function)
    insort(grad.__all__, function.__name__)
    return function


def save_inputs(count: int) -> Callable[[Any, tuple[Any, ...], Any], None]:
    """A `setup_context` that saves the first `count` inputs as tensors, and the rest as `ctx.options`."""

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:count])
        ctx.options = inputs[count:]

    return setup_context


def no_gradients(ctx: Any) -> tuple[None, ...]:
    return (None,) * len(ctx.needs_input_grad)


def checked_mask(operator: str, output_mask: Sequence[bool], count: int) -> tuple[bool, ...]:
    if len(output_mask) != count:
        raise ValueError(f"{operator}: output_mask must be {count} flags, got {list(output_mask)}")
    return tuple(map(bool, output_mask))


def required(operator: str, argument: str, saved: Tensor | None) -> Tensor:
    """A result of the forward pass that this backward pass needs, such as the argmax."""
    if saved is None:
        raise ValueError(f"{operator}: {argument} must be a Tensor from the forward pass, got None")
    check_tensors(operator, **{argument: saved})
    return saved


def check_tensors(operator: str, **tensors: Tensor) -> None:
    """For those that a gradient function reads before it calls its kernel, which checks all the others."""
    for argument, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            fact = None if tensor is None else type(tensor).__name__
            raise ValueError(f"{operator}: {argument} must be a Tensor, got {fact}")


def only_needed(gradients: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
    """A backward kernel returns an empty tensor for a gradient that is not needed. Autograd wants None."""
    return tuple([gradient if needed else None for gradient, needed in zip(gradients, needs, strict=True)])


def fake_gradient(like: Tensor, needed: bool) -> Tensor:
    return like.new_empty(like.shape if needed else (0,))


def fake_feature_map(like: Tensor, sizes: Sequence[int], channels_last: bool) -> Tensor:
    """An empty `[B, C, H, W]`, with the dtype and device of `like`."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(sizes, dtype=like.dtype, device=like.device, memory_format=layout)


def is_channels_last(tensor: Tensor) -> bool:
    """Whether axis 1 is innermost. A gradient in its input's layout spares autograd a copy."""
    strides = tensor.stride()
    return bool(len(strides) > 1 and strides[1] == 1 and strides[-1] != 1)


def refuse_double_backward(ctx: Any, *gradients: Tensor) -> Gradients:
    """The `backward` of a backward operator that has no derivative."""
    raise NotImplementedError("driveops: this operator is differentiable only once")
