from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops._gradients import (
    Gradients,
    export_to_grad,
    fake_feature_map,
    is_channels_last,
    no_gradients,
)
from driveops._operator import define_operator


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """RoIAlign for rotated boxes: crops them from feature maps to a fixed size, as in Oriented R-CNN.

    Each bin is the mean of evenly spaced bilinear samples, with mmcv's conventions.

    A sample up to one pixel past the outermost pixel centres takes the value at the map's edge. One further
    out counts as 0 and costs nothing, so a huge RoI is safe. With `aligned`, a negative side mirrors the crop
    under a fixed sampling ratio, and gives zeros otherwise.

    Each CPU thread holds the map rows under one RoI in up to 32 channels, padded to a whole vector. On a very
    wide map of few channels, that scratch memory can exceed the map. On CUDA, a channels-first map with many
    RoIs is first copied to channels last, and samples are placed in float64.

    On CUDA the gradient uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        input: `[B, C, H, W]`, floating point. H and W are at most 2^24.
        rois: `[R, 6]`, floating point: image index, centre x, centre y, width, height, angle in radians.
        output_size: `(h, w)` in bins, or one number for both; at most 4096 each.
        spatial_scale: pixels of `input` per unit of `rois`; positive.
        sampling_ratio: samples per side of a bin, at most 1024, and 8192 for a side of the crop.
            0 or less takes one per pixel, rounded up.
        aligned: if true, pixel i spans i to i + 1. If false, its centre is at i, and a side shorter than
            one pixel is raised to one.
        clockwise: if true, the width axis points to `(cos, sin)` of the angle, which is clockwise on screen.
            If false, it points to `(cos, -sin)`.

    Returns:
        `[R, C, h, w]`, contiguous, with the dtype of `input`. Differentiable in `input`, to any order.
        `rois` are treated as constants.

    Raises:
        ValueError: if a RoI is not finite or names an image outside the batch. On CUDA, its crop is NaN
            instead, and adds nothing to the gradient.

    Example:
        >>> image = torch.arange(1.0, 10.0).view(1, 1, 3, 3)
        >>> upright = torch.tensor([[0, 1.5, 1.5, 3, 1, torch.pi / 2]])
        >>> roi_align_rotated(image, upright, (1, 3)).round().flatten().tolist()
        [8.0, 5.0, 2.0]
    """
    crops: Tensor = _op(
        input, rois, repeated(output_size, 2), spatial_scale, sampling_ratio, aligned, clockwise
    )
    return crops


@export_to_grad
def roi_align_rotated_backward(
    grad_output: Tensor,
    input_size: Sequence[int],
    rois: Tensor,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    *,
    channels_last: bool = False,
) -> Tensor:
    """The gradient of `roi_align_rotated` with respect to `input`.

    Args:
        grad_output: `[R, C, h, w]`.
        input_size: `(B, C, H, W)`, the shape of `input` and of its gradient.
        channels_last: the memory format of the gradient.
    """
    options = spatial_scale, sampling_ratio, aligned, clockwise, channels_last
    grad_input: Tensor = _backward_op(
        grad_output, rois, input_size, *options, torch.are_deterministic_algorithms_enabled()
    )
    return grad_input


def _fake(input: Tensor, rois: Tensor, output_size: list[int], *options: Any) -> Tensor:
    return input.new_empty(rois.shape[0], input.shape[1], *output_size)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, rois, _, *ctx.options = inputs
    ctx.save_for_backward(rois)
    ctx.input_size = input.shape
    ctx.channels_last = is_channels_last(input)


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    if not ctx.needs_input_grad[0]:
        return no_gradients(ctx)
    options = (*ctx.options, ctx.channels_last, torch.are_deterministic_algorithms_enabled())
    grad_input = _backward_op(grad_output, *ctx.saved_tensors, ctx.input_size, *options)
    return grad_input, *(None,) * 6


def _fake_backward(grad_output: Tensor, rois: Tensor, input_size: list[int], *options: Any) -> Tensor:
    return fake_feature_map(grad_output, input_size, options[-2])


def _setup_backward_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grad_output, rois, _, *ctx.options, _, _ = inputs
    ctx.save_for_backward(rois)
    ctx.output_size = grad_output.shape[2:]


def _double_backward(ctx: Any, gradient: Tensor) -> Gradients:
    # The operator is linear, so each pass is the other's derivative.
    return _op(gradient, *ctx.saved_tensors, ctx.output_size, *ctx.options), *(None,) * 8


_OPTIONS = "float spatial_scale, int sampling_ratio, bool aligned, bool clockwise"
_op = define_operator(
    f"roi_align_rotated(Tensor input, Tensor rois, SymInt[] output_size, {_OPTIONS}) -> Tensor",
    _fake,
    _setup_context,
    _backward,
)
_backward_op = define_operator(
    f"_roi_align_rotated_backward(Tensor grad_output, Tensor rois, SymInt[] input_size, {_OPTIONS}, "
    "bool channels_last, bool deterministic) -> Tensor",
    _fake_backward,
    _setup_backward_context,
    _double_backward,
)
