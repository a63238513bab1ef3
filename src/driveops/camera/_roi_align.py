from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import REDUCTIONS, choice, repeated
from driveops._gradients import (
    fake_map,
    is_channels_last,
    leave_out_zero_gradients,
    no_gradients,
    refuse_second_order,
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
    """Crops upright rectangles from feature maps to a fixed size, with mmcv's conventions.

    Each bin is the mean or the maximum of evenly spaced bilinear samples. A sample up to one pixel past the
    outermost pixel centres takes the edge's value; one further out counts as 0. A maximum is NaN if a sample
    is, and its gradient goes to the first of equal samples. Samples far off the map cost nothing.
    Results do not depend on the number of threads. On CUDA the gradient is repeatable under
    `torch.use_deterministic_algorithms(True)`, and the result always.

    Args:
        input: `[B, C, H, W]`, floating point.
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
    crops: Tensor = _forward(input, rois, repeated(output_size, 2), *options)[0]
    return crops


def _fake(input: Tensor, rois: Tensor, output_size: list[int], *options: Any) -> tuple[Tensor, Tensor]:
    crops = input.new_empty(rois.shape[0], input.shape[1], *output_size)
    return crops, input.new_empty(crops.shape if options[-1] == _MAX else (0,), dtype=torch.int32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    leave_out_zero_gradients(ctx)
    input, rois, _, *ctx.options = inputs
    ctx.save_for_backward(rois, output[1])
    ctx.input_size = input.shape
    ctx.channels_last = is_channels_last(input)


def _differentiate(ctx: Any, grad_output: Tensor | None, unused: Tensor) -> tuple[Tensor | None, ...]:
    if grad_output is None or not ctx.needs_input_grad[0]:
        return no_gradients(ctx)
    options = (*ctx.options, ctx.channels_last, torch.are_deterministic_algorithms_enabled())
    return _backward(grad_output, *ctx.saved_tensors, ctx.input_size, *options), *(None,) * 6


def _fake_backward(
    grad_output: Tensor, rois: Tensor, winners: Tensor, input_size: list[int], *options: Any
) -> Tensor:
    return fake_map(grad_output, input_size, options[-2])


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grad_output, rois, _, _, *ctx.options, _, _ = inputs
    ctx.save_for_backward(rois)
    ctx.output_size = grad_output.shape[2:]


def _differentiate_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.options[-1] == _MAX:
        return refuse_second_order(ctx)
    # A mean is linear, so each pass is the other's derivative.
    return _forward(gradient, *ctx.saved_tensors, ctx.output_size, *ctx.options)[0], *(None,) * 9


_OPTIONS = "float spatial_scale, int sampling_ratio, bool aligned, int mode"
_forward = define_operator(
    f"roi_align(Tensor input, Tensor rois, SymInt[] output_size, {_OPTIONS}) -> (Tensor, Tensor)",
    _fake,
    _save,
    _differentiate,
)
_backward = define_operator(
    f"_roi_align_backward(Tensor grad_output, Tensor rois, Tensor winners, SymInt[] input_size, {_OPTIONS}, "
    "bool channels_last, bool deterministic) -> Tensor",
    _fake_backward,
    _save_backward,
    _differentiate_backward,
)
