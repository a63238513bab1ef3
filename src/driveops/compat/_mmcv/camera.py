"""The functions of `mmcv._ext` that sample feature maps: deformable attention, RoI align and border align.

Both RoI aligns and border align have the same names natively.
"""

import torch
from torch import Tensor

import driveops
from driveops import grad
from driveops.compat._common.arguments import Number, indices, integer, integers, real, reduction_name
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
    """`driveops.deformable_attention`, which takes a batch of any size at once.

    `im2col_step` has no effect, so it need not divide the batch.
    """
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
    gradients = grad.deformable_attention_backward(
        grad_output.to(value.dtype), value, *tables, sampling_locations, attention_weights
    )
    fill(
        "ms_deform_attn_backward",
        grad_value=(grad_value, gradients[0]),
        grad_sampling_loc=(grad_sampling_loc, gradients[1]),
        grad_attn_weight=(grad_attn_weight, gradients[2]),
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

    For a maximum, `argmax_y` and `argmax_x` get no positions, but 16 bits each of the native argmax.

    The maximum of a bin without samples is 0.
    """
    name = "roi_align_forward"
    inputs = (
        input,
        rois,
        integers(aligned_height, aligned_width),
        real(spatial_scale),
        integer(sampling_ratio),
    )
    if reduction_name(name, "pool_mode", pool_mode) == "mean":
        fill(name, output=(output, driveops.roi_align(*inputs, aligned=bool(aligned))))
        return
    crops, argmax = grad.roi_align_with_argmax(*inputs, aligned=bool(aligned))
    high, low = _packed(argmax >> 16, argmax_y.dtype), _packed(argmax, argmax_x.dtype)
    fill(name, output=(output, crops), argmax_y=(argmax_y, high), argmax_x=(argmax_x, low))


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
    mode = reduction_name("roi_align_backward", "pool_mode", pool_mode)
    gradient = grad.roi_align_backward(
        grad_output,
        grad_input.shape,
        rois,
        real(spatial_scale),
        integer(sampling_ratio),
        aligned=bool(aligned),
        mode=mode,
        argmax=(_unpacked(argmax_y) << 16) | (_unpacked(argmax_x) & 0xFFFF) if mode == "max" else None,
        channels_last=_is_channels_last(grad_input),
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
    gradient = grad.roi_align_rotated_backward(
        grad_output, grad_input.shape, rois, *options, channels_last=_is_channels_last(grad_input)
    )
    fill("roi_align_rotated_backward", grad_input=(grad_input, gradient))


def border_align_forward(
    input: Tensor, boxes: Tensor, output: Tensor, argmax_idx: Tensor, pool_size: Number
) -> None:
    """`argmax_idx` gets the native argmax."""
    maxima, argmax = grad.border_align_with_argmax(input, boxes, integer(pool_size))
    fill("border_align_forward", output=(output, maxima), argmax_idx=(argmax_idx, argmax))


def border_align_backward(
    grad_output: Tensor, boxes: Tensor, argmax_idx: Tensor, grad_input: Tensor, pool_size: Number
) -> None:
    gradient = grad.border_align_backward(
        grad_output,
        grad_input.shape,
        boxes,
        integer(pool_size),
        argmax=argmax_idx,
        channels_last=_is_channels_last(grad_input),
    )
    fill("border_align_backward", grad_input=(grad_input, gradient))


def _is_channels_last(buffer: Tensor) -> bool:
    """A gradient in its buffer's layout is copied into it without a transpose."""
    return buffer.is_contiguous(memory_format=torch.channels_last) and not buffer.is_contiguous()


def _packed(numbers: Tensor, dtype: torch.dtype) -> Tensor:
    """The low 16 bits, in a floating-point type. A half type has room for them only as its own bits."""
    return numbers.short().view(dtype) if dtype.itemsize == 2 else numbers.short().to(dtype)


def _unpacked(stored: Tensor) -> Tensor:
    return (stored.view(torch.int16) if stored.dtype.itemsize == 2 else stored).int()
