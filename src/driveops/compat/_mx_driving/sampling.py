"""mx_driving's attentions, convolutions and samplers."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.compat._common.arguments import Number, indices, integer, require_groups, sizes

_Size = Number | Sequence[Number]


def multi_scale_deformable_attn(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """`driveops.deformable_attention`, in float32 under autocast.

    Locations and weights are not narrowed to a half `value`.
    """
    tables = indices(value_spatial_shapes), indices(value_level_start_index)
    return driveops.deformable_attention(
        _wide_under_autocast(value), *tables, sampling_locations, attention_weights
    )


def npu_multi_scale_deformable_attn_function(
    value: Tensor, shape: Tensor, offset: Tensor, locations: Tensor, weight: Tensor
) -> Tensor:
    """The same under its older names."""
    return multi_scale_deformable_attn(value, shape, offset, locations, weight)


def geometric_kernel_attention(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """`driveops.geometric_kernel_attention`. Locations may be floating point, and are then truncated.

    Both passes truncate; the original's backward pass rounds.
    """
    pixels = sampling_locations
    if pixels.is_floating_point():
        pixels = pixels.detach().to(torch.promote_types(pixels.dtype, torch.float32))
        pixels = pixels.nan_to_num(0).clamp(0, 2**30).int()
    tables = indices(spatial_shapes), indices(level_start_index)
    return driveops.geometric_kernel_attention(value, *tables, indices(pixels), attention_weights)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: Number = 1,
    deformable_groups: Number = 1,
    bias: Tensor | bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """`driveops.deform_conv2d`. Unlike the original, it adds a `bias` that is a tensor.

    The result is contiguous. Groups that the shapes contradict raise.
    """
    settings = sizes(stride), sizes(padding), sizes(dilation)
    output = driveops.deform_conv2d(x, offset, weight, bias if isinstance(bias, Tensor) else None, *settings)
    require_groups("deform_conv2d", x, offset, weight, groups, deformable_groups)
    return output


def modulated_deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: Number = 1,
    deformable_groups: Number = 1,
) -> Tensor:
    """`driveops.deform_conv2d`, in float32 under autocast. Unlike the original, it adds the bias.

    The bias is also trained, as in mmcv. The result is contiguous. Groups that the shapes contradict raise.
    """
    settings = sizes(stride), sizes(padding), sizes(dilation)
    output = driveops.deform_conv2d(_wide_under_autocast(x), offset, weight, bias, *settings, mask)
    require_groups("modulated_deform_conv2d", x, offset, weight, groups, deformable_groups)
    return output


def grid_sampler2d_v2(
    input_tensor: Tensor,
    grid_tensor: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """torch's own `grid_sample`. Its errors are torch's too."""
    return F.grid_sample(input_tensor, grid_tensor, mode, padding_mode, bool(align_corners))


def border_align(feature_map: Tensor, rois: Tensor, pooled_size: Number) -> Tensor:
    """`driveops.border_align`. The boxes may be integers.

    It takes any number of them. The first of equal samples wins.
    """
    return driveops.border_align(
        feature_map, rois if rois.is_floating_point() else rois.float(), integer(pooled_size)
    )


def _wide_under_autocast(tensor: Tensor) -> Tensor:
    is_half = tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.float() if is_half and torch.is_autocast_enabled(tensor.device.type) else tensor


class MultiScaleDeformableAttnFunction:
    apply = staticmethod(multi_scale_deformable_attn)


class GeometricKernelAttentionFunc:
    apply = staticmethod(geometric_kernel_attention)


class DeformConv2dFunction:
    apply = staticmethod(deform_conv2d)


class ModulatedDeformConv2dFunction:
    apply = staticmethod(modulated_deform_conv2d)


class GridSampler2dV2Function:
    apply = staticmethod(grid_sampler2d_v2)


class BorderAlignFunction:
    apply = staticmethod(border_align)
