# ruff: noqa: N803  (kW, padH and the like are mmcv's keywords)
"""The deformable convolutions of `mmcv._ext`. The native operator needs no scratch and no `im2col_step`."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from driveops import deform_conv2d, grad
from driveops.compat._common.arguments import Number, integers, require_groups
from driveops.compat._common.buffers import fill

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]


def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    kW: Number,
    kH: Number,
    dW: Number,
    dH: Number,
    padW: Number,
    padH: Number,
    dilationW: Number,
    dilationH: Number,
    group: Number,
    deformable_group: Number,
    im2col_step: Number,
) -> None:
    settings = integers(dH, dW), integers(padH, padW), integers(dilationH, dilationW)
    convolved = deform_conv2d(input, offset, weight, None, *settings)
    require_groups("deform_conv_forward", input, offset, weight, group, deformable_group)
    fill("deform_conv_forward", output=(output, convolved))


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    kW: Number,
    kH: Number,
    dW: Number,
    dH: Number,
    padW: Number,
    padH: Number,
    dilationW: Number,
    dilationH: Number,
    group: Number,
    deformable_group: Number,
    im2col_step: Number,
) -> None:
    settings = integers(dH, dW), integers(padH, padW), integers(dilationH, dilationW)
    needs = True, True, False, False, False
    gradients = grad.deform_conv2d_backward(
        grad_output, input, offset, weight, None, *settings, output_mask=needs
    )
    fill(
        "deform_conv_backward_input",
        grad_input=(grad_input, gradients[0]),
        grad_offset=(grad_offset, gradients[1]),
    )


def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    kW: Number,
    kH: Number,
    dW: Number,
    dH: Number,
    padW: Number,
    padH: Number,
    dilationW: Number,
    dilationH: Number,
    group: Number,
    deformable_group: Number,
    scale: Number,
    im2col_step: Number,
) -> None:
    """Adds `scale` times the gradient to `grad_weight`."""
    settings = integers(dH, dW), integers(padH, padW), integers(dilationH, dilationW)
    needs = False, False, True, False, False
    weight = grad_weight  # of which only the shape matters here
    gradients = grad.deform_conv2d_backward(
        grad_output, input, offset, weight, None, *settings, output_mask=needs
    )
    grad_weight.add_(gradients[2].detach(), alpha=float(scale))


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    kernel_h: Number,
    kernel_w: Number,
    stride_h: Number,
    stride_w: Number,
    pad_h: Number,
    pad_w: Number,
    dilation_h: Number,
    dilation_w: Number,
    group: Number,
    deformable_group: Number,
    with_bias: bool,
) -> None:
    """As in mmcv, offsets and masks larger than the output are read as flat memory, which DyHead relies on.

    `driveops.deform_conv2d` refuses them.
    """
    settings = integers(stride_h, stride_w), integers(pad_h, pad_w), integers(dilation_h, dilation_w)
    offset, mask = _first_values(offset, output.shape[2:]), _first_values(mask, output.shape[2:])
    convolved = deform_conv2d(input, offset, weight, bias if with_bias else None, *settings, mask)
    require_groups("modulated_deform_conv_forward", input, offset, weight, group, deformable_group)
    fill("modulated_deform_conv_forward", output=(output, convolved))


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    kernel_h: Number,
    kernel_w: Number,
    stride_h: Number,
    stride_w: Number,
    pad_h: Number,
    pad_w: Number,
    dilation_h: Number,
    dilation_w: Number,
    group: Number,
    deformable_group: Number,
    with_bias: bool,
) -> None:
    name = "modulated_deform_conv_backward"
    settings = integers(stride_h, stride_w), integers(pad_h, pad_w), integers(dilation_h, dilation_w)
    offset, mask = _first_values(offset, grad_output.shape[2:]), _first_values(mask, grad_output.shape[2:])
    input_gradient, offset_gradient, weight_gradient, bias_gradient, mask_gradient = (
        grad.deform_conv2d_backward(
            grad_output, input, offset, weight, bias if with_bias else None, *settings, mask
        )
    )
    fill(
        name,
        grad_input=(grad_input, input_gradient),
        grad_weight=(grad_weight, weight_gradient),
        grad_offset=(grad_offset, _with_zeros_after(offset_gradient, grad_offset)),
        grad_mask=(grad_mask, _with_zeros_after(mask_gradient, grad_mask)),
    )
    if with_bias:
        fill(name, grad_bias=(grad_bias, bias_gradient))


def _first_values(maps: Tensor, size: Sequence[int]) -> Tensor:
    """mmcv reads maps that are larger than the output as flat memory, and DyHead's checkpoints rely on it."""
    height, width = size
    if maps.ndim != 4 or maps.shape[2] * maps.shape[3] <= height * width:
        return maps
    batch_size, channels = maps.shape[:2]
    return maps.flatten(1)[:, : channels * height * width].view(batch_size, channels, height, width)


def _with_zeros_after(gradient: Tensor, maps: Tensor) -> Tensor:
    """The gradient of `maps`, from that of its `_first_values`."""
    if gradient.shape == maps.shape:
        return gradient
    flat = gradient.flatten(1)
    return F.pad(flat, (0, maps.shape[1] * maps.shape[2] * maps.shape[3] - flat.shape[1])).view(maps.shape)
