from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import REDUCTIONS, choice, repeated
from driveops._gradients import (
    Gradients,
    check_tensors,
    export_to_grad,
    fake_feature_map,
    is_channels_last,
    no_gradients,
    refuse_double_backward,
    required,
)
from driveops._operator import define_operator

_MAX = REDUCTIONS.index("max")


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    *,
    aligned: bool = True,
    mode: str = "mean",
) -> Tensor:
    """RoIAlign: crops axis-aligned boxes from feature maps to a fixed size, as in Mask R-CNN.

    Each bin is the mean or the maximum of evenly spaced bilinear samples, with mmcv's conventions. Borders,
    negative sides, memory use and determinism are as in `roi_align_rotated`.

    A maximum is NaN if a sample is, and its gradient goes to the first of equal samples. A bin without
    samples gives 0, where mmcv gives a large negative number. Where a bin is a whole number of pixels up to
    rounding, the adaptive number of samples may differ by one from mmcv's, which uses float32.

    Args:
        input: `[B, C, H, W]`, floating point. H and W are at most 2^24, and for a maximum H * W is at most
            2^28.
        rois: `[R, 5]`, floating point: image index, x1, y1, x2, y2.
        output_size: `(h, w)` in bins, or one number for both; at most 4096 each.
        spatial_scale: pixels of `input` per unit of `rois`; positive.
        sampling_ratio: samples per side of a bin, at most 1024, and 8192 for a side of the crop.
            0 or less takes one per pixel, rounded up.
        aligned: if true, pixel i spans i to i + 1. If false, its centre is at i, and a side shorter than
            one pixel is raised to one, from `(x1, y1)` on. torchvision's default is false.
        mode: `"mean"` or `"max"`.

    Returns:
        `[R, C, h, w]`, contiguous, with the dtype of `input`. Differentiable in `input`: a mean to any order,
        a maximum once. `rois` are treated as constants.

    Raises:
        ValueError: if a RoI is not finite or names an image outside the batch. On CUDA, its crop is NaN
            instead, and adds nothing to the gradient.

    Example:
        >>> image = torch.arange(1.0, 10.0).view(1, 1, 3, 3)
        >>> whole = torch.tensor([[0.0, 0, 0, 3, 3]])
        >>> roi_align(image, whole, (1, 3), mode="max").flatten().tolist()
        [7.0, 8.0, 9.0]
    """
    options = spatial_scale, sampling_ratio, aligned, choice("roi_align", "mode", mode, REDUCTIONS)
    crops: Tensor = _op(input, rois, repeated(output_size, 2), *options)[0]
    return crops


@export_to_grad
def roi_align_with_argmax(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    *,
    aligned: bool = True,
) -> tuple[Tensor, Tensor]:
    """`roi_align` with `mode="max"`, and the argmax that `roi_align_backward` needs.

    Returns:
        crops: `[R, C, h, w]`.
        argmax: int32, of the same shape. It names each maximum's sample, in an order that is not specified.
    """
    crops, argmax = _op(input, rois, repeated(output_size, 2), spatial_scale, sampling_ratio, aligned, _MAX)
    return crops, argmax


@export_to_grad
def roi_align_backward(
    grad_output: Tensor,
    input_size: Sequence[int],
    rois: Tensor,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    *,
    aligned: bool = True,
    mode: str = "mean",
    argmax: Tensor | None = None,
    channels_last: bool = False,
) -> Tensor:
    """The gradient of `roi_align` with respect to `input`.

    Args:
        grad_output: `[R, C, h, w]`.
        input_size: `(B, C, H, W)`, the shape of `input` and of its gradient.
        argmax: from `roi_align_with_argmax`. Only `mode="max"` needs it.
        channels_last: the memory format of the gradient.

    Example:
        >>> image, whole = torch.arange(1.0, 5.0).view(1, 1, 2, 2), torch.tensor([[0.0, 0, 0, 2, 2]])
        >>> crops, argmax = roi_align_with_argmax(image, whole, 1)
        >>> roi_align_backward(torch.ones_like(crops), image.shape, whole, mode="max", argmax=argmax).tolist()
        [[[[0.0, 0.0], [0.0, 1.0]]]]
    """
    check_tensors("roi_align_backward", grad_output=grad_output)
    number = choice("roi_align_backward", "mode", mode, REDUCTIONS)
    if number == _MAX:
        argmax = required("roi_align_backward", "argmax", argmax)
    else:
        argmax = grad_output.new_empty(0, dtype=torch.int32)
    options = spatial_scale, sampling_ratio, aligned, number, channels_last
    grad_input: Tensor = _backward_op(
        grad_output, rois, argmax, input_size, *options, torch.are_deterministic_algorithms_enabled()
    )
    return grad_input


def _fake(input: Tensor, rois: Tensor, output_size: list[int], *options: Any) -> tuple[Tensor, Tensor]:
    crops = input.new_empty(rois.shape[0], input.shape[1], *output_size)
    return crops, input.new_empty(crops.shape if options[-1] == _MAX else (0,), dtype=torch.int32)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    input, rois, _, *ctx.options = inputs
    ctx.save_for_backward(rois, output[1])
    ctx.input_size = input.shape
    ctx.channels_last = is_channels_last(input)


def _backward(ctx: Any, grad_output: Tensor | None, unused: Tensor) -> Gradients:
    if grad_output is None or not ctx.needs_input_grad[0]:
        return no_gradients(ctx)
    options = (*ctx.options, ctx.channels_last, torch.are_deterministic_algorithms_enabled())
    return _backward_op(grad_output, *ctx.saved_tensors, ctx.input_size, *options), *(None,) * 6


def _fake_backward(
    grad_output: Tensor, rois: Tensor, argmax: Tensor, input_size: list[int], *options: Any
) -> Tensor:
    return fake_feature_map(grad_output, input_size, options[-2])


def _setup_backward_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grad_output, rois, _, _, *ctx.options, _, _ = inputs
    ctx.save_for_backward(rois)
    ctx.output_size = grad_output.shape[2:]


def _double_backward(ctx: Any, gradient: Tensor) -> Gradients:
    if ctx.options[-1] == _MAX:
        return refuse_double_backward(ctx)
    # A mean is linear, so each pass is the other's derivative.
    return _op(gradient, *ctx.saved_tensors, ctx.output_size, *ctx.options)[0], *(None,) * 9


_OPTIONS = "float spatial_scale, int sampling_ratio, bool aligned, int mode"
_op = define_operator(
    f"roi_align(Tensor input, Tensor rois, SymInt[] output_size, {_OPTIONS}) -> (Tensor, Tensor)",
    _fake,
    _setup_context,
    _backward,
)
# `winners` is the argmax. Stored graphs hold the schema's names.
_backward_op = define_operator(
    f"_roi_align_backward(Tensor grad_output, Tensor rois, Tensor winners, SymInt[] input_size, {_OPTIONS}, "
    "bool channels_last, bool deterministic) -> Tensor",
    _fake_backward,
    _setup_backward_context,
    _double_backward,
)
