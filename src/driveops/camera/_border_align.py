from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    Gradients,
    export_to_grad,
    fake_feature_map,
    is_channels_last,
    no_gradients,
    refuse_double_backward,
    required,
)
from driveops._operator import define_operator


def border_align(input: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    """Max-pools features along each edge of each box, as in BorderDet.

    An edge has `pool_size + 1` evenly spaced bilinear samples, in its own quarter of the channels. The top
    and left edges run from `(x1, y1)`, the bottom and right ones from `(x2, y2)`.

    A sample up to one pixel past the outermost pixel centres takes the value at the map's edge. One further
    out, or at a position that is not finite, counts as 0. A maximum is NaN if a sample is. Its gradient goes
    to the first of equal samples.

    On CUDA the gradient uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        input: `[B, 4 * C, H, W]`, floating point: C channels each for top, left, bottom and right. H and W
            are at most 2^24.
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
    maxima: Tensor = _op(input, boxes, pool_size)[0]
    return maxima


@export_to_grad
def border_align_with_argmax(input: Tensor, boxes: Tensor, pool_size: int) -> tuple[Tensor, Tensor]:
    """`border_align`, and the argmax that `border_align_backward` needs.

    Returns:
        maxima: `[B, C, K, 4]`.
        argmax: int32, of the same shape. It names each maximum's sample, in an order that is not specified.
    """
    maxima, argmax = _op(input, boxes, pool_size)
    return maxima, argmax


@export_to_grad
def border_align_backward(
    grad_output: Tensor,
    input_size: Sequence[int],
    boxes: Tensor,
    pool_size: int,
    *,
    argmax: Tensor,
    channels_last: bool = False,
) -> Tensor:
    """The gradient of `border_align` with respect to `input`.

    Args:
        grad_output: `[B, C, K, 4]`.
        input_size: `(B, 4 * C, H, W)`, the shape of `input` and of its gradient.
        argmax: from `border_align_with_argmax`.
        channels_last: the memory format of the gradient.
    """
    argmax = required("border_align_backward", "argmax", argmax)
    options = pool_size, channels_last, torch.are_deterministic_algorithms_enabled()
    grad_input: Tensor = _backward_op(grad_output, boxes, argmax, input_size, *options)
    return grad_input


def _fake(input: Tensor, boxes: Tensor, pool_size: int) -> tuple[Tensor, Tensor]:
    sizes = input.shape[0], input.shape[1] // 4, boxes.shape[1], 4
    return input.new_empty(sizes), input.new_empty(sizes, dtype=torch.int32)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    input, boxes, ctx.pool_size = inputs
    ctx.save_for_backward(boxes, output[1])
    ctx.input_size = input.shape
    ctx.channels_last = is_channels_last(input)


def _backward(ctx: Any, grad_output: Tensor | None, unused: Tensor) -> Gradients:
    if grad_output is None or not ctx.needs_input_grad[0]:
        return no_gradients(ctx)
    options = ctx.pool_size, ctx.channels_last, torch.are_deterministic_algorithms_enabled()
    return _backward_op(grad_output, *ctx.saved_tensors, ctx.input_size, *options), None, None


def _fake_backward(
    grad_output: Tensor, boxes: Tensor, argmax: Tensor, input_size: list[int], *options: Any
) -> Tensor:
    return fake_feature_map(grad_output, input_size, options[-2])


_op = define_operator(
    "border_align(Tensor input, Tensor boxes, SymInt pool_size) -> (Tensor, Tensor)",
    _fake,
    _setup_context,
    _backward,
)
# `winners` is the argmax. Stored graphs hold the schema's names.
_backward_op = define_operator(
    "_border_align_backward(Tensor grad_output, Tensor boxes, Tensor winners, SymInt[] input_size, "
    "SymInt pool_size, bool channels_last, bool deterministic) -> Tensor",
    _fake_backward,
    backward=refuse_double_backward,
)
