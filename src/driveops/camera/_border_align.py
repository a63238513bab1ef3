from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    fake_map,
    is_channels_last,
    leave_out_zero_gradients,
    no_gradients,
    refuse_second_order,
)
from driveops._operator import define_operator


def border_align(input: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    """The strongest feature along each edge of each box, as BorderDet uses it.

    An edge has `pool_size + 1` evenly spaced bilinear samples, in its own quarter of the channels. The top
    and left edges run from `(x1, y1)`, the bottom and right ones from `(x2, y2)`. A sample up to one pixel
    past the outermost pixel centres takes the edge's value; one further out, or at a position that is not
    finite, competes as 0. A maximum is NaN if a sample is, and its gradient goes to the first of equal
    samples. Results do not depend on the number of threads. On CUDA the gradient is repeatable under
    `torch.use_deterministic_algorithms(True)`, and the result always.

    Args:
        input: `[B, 4 * C, H, W]`, floating point: C channels each for top, left, bottom and right.
        boxes: `[B, K, 4]`, floating point: x1, y1, x2, y2 in pixels, with pixel i centred at i.
        pool_size: steps along an edge, from 1 to 1024.

    Returns:
        `[B, C, K, 4]`, contiguous, with the dtype of `input`. Differentiable once, in `input`.
        `boxes` are treated as constants.

    Example:
        >>> image = torch.arange(1.0, 10.0).view(1, 1, 3, 3).repeat(1, 4, 1, 1)
        >>> border_align(image, torch.tensor([[[0.0, 0, 1, 2]]]), 2).flatten().tolist()
        [2.0, 7.0, 8.0, 8.0]
    """
    maxima: Tensor = _forward(input, boxes, pool_size)[0]
    return maxima


def _fake(input: Tensor, boxes: Tensor, pool_size: int) -> tuple[Tensor, Tensor]:
    sizes = input.shape[0], input.shape[1] // 4, boxes.shape[1], 4
    return input.new_empty(sizes), input.new_empty(sizes, dtype=torch.int32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    leave_out_zero_gradients(ctx)
    input, boxes, ctx.pool_size = inputs
    ctx.save_for_backward(boxes, output[1])
    ctx.input_size = input.shape
    ctx.channels_last = is_channels_last(input)


def _differentiate(ctx: Any, grad_output: Tensor | None, unused: Tensor) -> tuple[Tensor | None, ...]:
    if grad_output is None or not ctx.needs_input_grad[0]:
        return no_gradients(ctx)
    options = ctx.pool_size, ctx.channels_last, torch.are_deterministic_algorithms_enabled()
    return _backward(grad_output, *ctx.saved_tensors, ctx.input_size, *options), None, None


def _fake_backward(
    grad_output: Tensor, boxes: Tensor, winners: Tensor, input_size: list[int], *options: Any
) -> Tensor:
    return fake_map(grad_output, input_size, options[-2])


_forward = define_operator(
    "border_align(Tensor input, Tensor boxes, SymInt pool_size) -> (Tensor, Tensor)",
    _fake,
    _save,
    _differentiate,
)
_backward = define_operator(
    "_border_align_backward(Tensor grad_output, Tensor boxes, Tensor winners, SymInt[] input_size, "
    "SymInt pool_size, bool channels_last, bool deterministic) -> Tensor",
    _fake_backward,
    backward=refuse_second_order,
)
