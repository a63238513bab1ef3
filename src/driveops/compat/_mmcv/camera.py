"""The functions of `mmcv._ext` that sample feature maps: deformable attention, RoI align and border align."""

import torch
from torch import Tensor

import driveops
from driveops._gradients import is_channels_last
from driveops._operator import CALLS
from driveops.camera import _border_align, _roi_align, _roi_align_rotated
from driveops.compat._common.arguments import Number, indices, integer, integers, real
from driveops.compat._common.buffers import fill

__all__ = [
    "border_align_backward",
    "border_align_forward",
    "ms_deform_attn_backward",
    "ms_deform_attn_forward",
    "roi_align_backward",
    "roi_align_forward",
    "roi_align_rotated_backward",
    "roi_align_rotated_forward",
]


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: Number,
) -> Tensor:
    """`driveops.deformable_attention`, which takes a batch of any size at once."""
    tables = indices(value_spatial_shapes), indices(value_level_start_index)
    return driveops.deformable_attention(value, *tables, sampling_locations, attention_weights)


def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: Number,
) -> None:
    tables = indices(value_spatial_shapes), indices(value_level_start_index)
    options = True, True, True, torch.are_deterministic_algorithms_enabled()
    to_value, to_locations, to_weights = CALLS["_deformable_attention_backward"](
        grad_output.to(value.dtype), value, *tables, sampling_locations, attention_weights, *options
    )
    fill(
        "ms_deform_attn_backward",
        grad_value=(grad_value, to_value),
        grad_sampling_loc=(grad_sampling_loc, to_locations),
        grad_attn_weight=(grad_attn_weight, to_weights),
    )


def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: Number,
    aligned_width: Number,
    spatial_scale: Number,
    sampling_ratio: Number,
    pool_mode: Number,
    aligned: bool,
) -> None:
    """Mode 0 is the maximum, and 1 the mean.

    For a maximum, the two `argmax` get no positions, but half each of what the native backward pass needs.
    """
    options = real(spatial_scale), integer(sampling_ratio), bool(aligned), integer(pool_mode)
    crops, winners = _roi_align._forward(input, rois, integers(aligned_height, aligned_width), *options)
    fill("roi_align_forward", output=(output, crops))
    if integer(pool_mode) == 0:
        high, low = _stored(winners >> 16, argmax_y.dtype), _stored(winners, argmax_x.dtype)
        fill("roi_align_forward", argmax_y=(argmax_y, high), argmax_x=(argmax_x, low))


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: Number,
    aligned_width: Number,
    spatial_scale: Number,
    sampling_ratio: Number,
    pool_mode: Number,
    aligned: bool,
) -> None:
    winners = (_restored(argmax_y) << 16) | (_restored(argmax_x) & 0xFFFF)
    options = real(spatial_scale), integer(sampling_ratio), bool(aligned), integer(pool_mode)
    gradient = _roi_align._backward(
        grad_output, rois, winners, grad_input.shape, *options, *gradient_options(grad_input)
    )
    fill("roi_align_backward", grad_input=(grad_input, gradient))


def roi_align_rotated_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    pooled_height: Number,
    pooled_width: Number,
    spatial_scale: Number,
    sampling_ratio: Number = 0,
    aligned: bool = True,
    clockwise: bool = False,
    sample_num: Number | None = None,
) -> None:
    """`sample_num` is mmcv 1.4's name for `sampling_ratio`."""
    ratio = integer(sampling_ratio if sample_num is None else sample_num)
    options = real(spatial_scale), ratio, bool(aligned), bool(clockwise)
    crops = driveops.roi_align_rotated(input, rois, integers(pooled_height, pooled_width), *options)
    fill("roi_align_rotated_forward", output=(output, crops))


def roi_align_rotated_backward(
    grad_output: Tensor,
    rois: Tensor,
    grad_input: Tensor,
    pooled_height: Number,
    pooled_width: Number,
    spatial_scale: Number,
    sampling_ratio: Number = 0,
    aligned: bool = True,
    clockwise: bool = False,
    sample_num: Number | None = None,
) -> None:
    ratio = integer(sampling_ratio if sample_num is None else sample_num)
    options = real(spatial_scale), ratio, bool(aligned), bool(clockwise)
    gradient = _roi_align_rotated._backward(
        grad_output, rois, grad_input.shape, *options, *gradient_options(grad_input)
    )
    fill("roi_align_rotated_backward", grad_input=(grad_input, gradient))


def border_align_forward(
    input: Tensor, boxes: Tensor, output: Tensor, argmax_idx: Tensor, pool_size: Number
) -> None:
    """`argmax_idx` gets what the native backward pass needs."""
    maxima, winners = _border_align._forward(input, boxes, integer(pool_size))
    fill("border_align_forward", output=(output, maxima), argmax_idx=(argmax_idx, winners))


def border_align_backward(
    grad_output: Tensor, boxes: Tensor, argmax_idx: Tensor, grad_input: Tensor, pool_size: Number
) -> None:
    gradient = _border_align._backward(
        grad_output, boxes, argmax_idx, grad_input.shape, integer(pool_size), *gradient_options(grad_input)
    )
    fill("border_align_backward", grad_input=(grad_input, gradient))


def gradient_options(feature_map: Tensor) -> tuple[bool, bool]:
    """The last two arguments of a native backward pass to a map: its layout, and whether to be repeatable."""
    return is_channels_last(feature_map), torch.are_deterministic_algorithms_enabled()


def _stored(numbers: Tensor, dtype: torch.dtype) -> Tensor:
    """The low 16 bits, in a floating-point type. A half type has room for them only as its own bits."""
    return numbers.short().view(dtype) if dtype.itemsize == 2 else numbers.short().to(dtype)


def _restored(stored: Tensor) -> Tensor:
    return (stored.view(torch.int16) if stored.dtype.itemsize == 2 else stored).int()
