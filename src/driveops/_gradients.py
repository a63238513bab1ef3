"""What the operators' autograd callbacks and fake backward kernels share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def save_inputs(count: int) -> Callable[[Any, tuple[Any, ...], Any], None]:
    """The `save` of an operator whose backward pass needs its first `count` tensors, and its `options`."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:count])
        ctx.options = inputs[count:]

    return save


def leave_out_zero_gradients(ctx: Any) -> None:
    """Or autograd would fill zeros for each result of integers. The first gradient may then be None too."""
    ctx.set_materialize_grads(False)


def no_gradients(ctx: Any) -> tuple[None, ...]:
    return (None,) * len(ctx.needs_input_grad)


def only_needed(gradients: tuple[Tensor, ...], needs: tuple[bool, ...]) -> list[Tensor | None]:
    """A backward kernel returns an empty tensor for a gradient that is not needed; autograd wants None."""
    return [gradient if needed else None for gradient, needed in zip(gradients, needs, strict=True)]


def fake_gradient(like: Tensor, needed: bool) -> Tensor:
    return like.new_empty(like.shape if needed else (0,))


def fake_map(like: Tensor, sizes: Sequence[int], channels_last: bool) -> Tensor:
    """The gradient of a `[B, C, H, W]`, with the dtype and device of `like`."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(sizes, dtype=like.dtype, device=like.device, memory_format=layout)


def is_channels_last(tensor: Tensor) -> bool:
    """Whether a gradient should have axis 1 innermost, which spares autograd a copy of it."""
    strides = tensor.stride()
    return bool(strides[1] == 1 and strides[-1] != 1)


def refuse_second_order(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    """The `backward` of a backward operator that has no formula."""
    raise NotImplementedError("driveops: this operator is differentiable only once")
