"""The samplers and the loss of `mx_driving._C`: single passes without autograd, for callers' Functions."""

import torch
from torch import Tensor

from driveops import grad
from driveops.compat._common.arguments import (
    Number,
    indices,
    integer,
    integers,
    real,
    require_axes,
    require_shape,
)
from driveops.compat._common.buffers import fill
from driveops.compat._common.focal_loss import write_derivatives, write_losses
from driveops.compat._mx_driving.camera import deformable_aggregation, roi_align_rotated

sigmoid_focal_loss, sigmoid_focal_loss_backward = write_losses, write_derivatives


@torch.no_grad()
def npu_deformable_aggregation(
    mc_ms_feat: Tensor,
    spatial_shape: Tensor,
    scale_start_index: Tensor,
    sampling_location: Tensor,
    weights: Tensor,
    /,
) -> Tensor:
    """Returns a new `[B, A, C]`."""
    return deformable_aggregation(mc_ms_feat, spatial_shape, scale_start_index, sampling_location, weights)


@torch.no_grad()
def npu_deformable_aggregation_backward(
    mc_ms_feat: Tensor,
    spatial_shape: Tensor,
    scale_start_index: Tensor,
    sampling_location: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    grad_mc_ms_feat: Tensor,
    grad_sampling_location: Tensor,
    grad_weights: Tensor,
    /,
) -> tuple[Tensor, Tensor, Tensor]:
    """Writes the last three arguments and returns them.

    The first is added to. The others are overwritten, but only where the location lies inside the image.
    """
    name = "npu_deformable_aggregation_backward"
    require_shape(name, "grad_mc_ms_feat", grad_mc_ms_feat, *mc_ms_feat.shape)
    require_shape(name, "grad_sampling_location", grad_sampling_location, *sampling_location.shape)
    require_shape(name, "grad_weights", grad_weights, *weights.shape)
    inputs = mc_ms_feat, indices(spatial_shape), indices(scale_start_index), sampling_location, weights
    gradients = grad.deformable_aggregation_backward(grad_output.to(mc_ms_feat.dtype), *inputs)
    inside = ((sampling_location > 0) & (sampling_location < 1)).all(dim=-1, keepdim=True)  # [B, A, P, K, 1]
    grad_mc_ms_feat.add_(gradients[0])
    grad_sampling_location.copy_(torch.where(inside, gradients[1], grad_sampling_location))
    grad_weights.copy_(torch.where(inside[..., None], gradients[2], grad_weights))
    return grad_mc_ms_feat, grad_sampling_location, grad_weights


@torch.no_grad()
def roi_align_rotated_v2_forward_npu(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    spatial_scale: Number,
    sampling_ratio: Number,
    pooled_height: Number,
    pooled_width: Number,
    aligned: bool,
    clockwise: bool,
    /,
) -> None:
    """Overwrites `output`, `[R, h, w, C]`, with the crops of `rois`, `[R, 6]`.

    The original adds to it unless 8 divides C, which is the same for a zeroed buffer.
    """
    crops = roi_align_rotated(
        input, rois, spatial_scale, sampling_ratio, pooled_height, pooled_width, aligned, clockwise
    ).movedim(1, -1)
    fill("roi_align_rotated_v2_forward_npu", output=(output, crops))


@torch.no_grad()
def npu_roi_align_rotated_grad_v2(
    input: Tensor,
    rois: Tensor,
    grad_output: Tensor,
    pooled_height: Number,
    pooled_width: Number,
    spatial_scale: Number,
    sampling_ratio: Number,
    aligned: bool,
    clockwise: bool,
    /,
) -> Tensor:
    """Returns a new `[B, H, W, C]` from transposed `rois`, `[6, R]`, and `grad_output`, `[R, h, w, C]`.

    The pooled sizes come before the scale.
    """
    name = "npu_roi_align_rotated_grad_v2"
    require_axes(name, input=(input, "B, C, H, W"), rois=(rois, "6, R"))
    bins = integers(pooled_height, pooled_width)
    require_shape(name, "grad_output", grad_output, rois.shape[1], *bins, input.shape[1])
    options = real(spatial_scale), integer(sampling_ratio), bool(aligned), bool(clockwise)
    grad_input: Tensor = grad.roi_align_rotated_backward(
        grad_output.to(input.dtype).movedim(-1, 1), input.shape, rois.t(), *options, channels_last=True
    )
    return grad_input.movedim(1, -1)
