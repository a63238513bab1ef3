# ruff: noqa: N803  (the grid's sides have mx_driving's names)
"""The functions of `mx_driving._C` that are single passes without autograd, for callers' own Functions."""

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops._operator import CALLS
from driveops.camera._bev_pool import _backward as bev_pool_backward
from driveops.camera._roi_align_rotated import _backward as roi_align_rotated_backward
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
from driveops.compat._mx_driving.camera import bev_pool, deformable_aggregation, roi_align_rotated
from driveops.compat._mx_driving.pooling import BEVPoolV3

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
    to_features, to_locations, to_weights = CALLS["_deformable_aggregation_backward"](
        grad_output.to(mc_ms_feat.dtype),
        *inputs,
        True,
        True,
        True,
        torch.are_deterministic_algorithms_enabled(),
    )
    inside = ((sampling_location > 0) & (sampling_location < 1)).all(dim=-1, keepdim=True)  # [B, A, P, K, 1]
    grad_mc_ms_feat.add_(to_features)
    grad_sampling_location.copy_(torch.where(inside, to_locations, grad_sampling_location))
    grad_weights.copy_(torch.where(inside[..., None], to_weights, grad_weights))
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
    """Overwrites `output`, `[R, h, w, C]`, with the crops of `rois`, `[R, 6]`."""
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
    """Returns a new `[B, H, W, C]` from transposed `rois`, `[6, R]`, and `grad_output`, `[R, h, w, C]`."""
    name = "npu_roi_align_rotated_grad_v2"
    require_axes(name, input=(input, "B, C, H, W"), rois=(rois, "6, R"))
    bins = integers(pooled_height, pooled_width)
    require_shape(name, "grad_output", grad_output, rois.shape[1], *bins, input.shape[1])
    options = real(spatial_scale), integer(sampling_ratio), bool(aligned), bool(clockwise)
    channels_last = True  # so the result needs no copy
    grad_input: Tensor = roi_align_rotated_backward(
        grad_output.to(input.dtype).movedim(-1, 1),
        rois.t(),
        input.shape,
        *options,
        channels_last,
        torch.are_deterministic_algorithms_enabled(),
    )
    return grad_input.movedim(1, -1)


@torch.no_grad()
def npu_bev_pool(
    feat: Tensor,
    geom_feat: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    B: Number,
    D: Number,
    H: Number,
    W: Number,
    /,
) -> Tensor:
    """Returns a new `[B, D, H, W, C]`, with each interval of rows summed into the cell of its first row."""
    cells = _interval_cells("npu_bev_pool", geom_feat, interval_lengths, interval_starts)
    return bev_pool(feat, cells, B, D, H, W).movedim(1, -1).contiguous()


@torch.no_grad()
def npu_bev_pool_backward(
    grad_output: Tensor,
    geom_feat: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    B: Number,
    D: Number,
    H: Number,
    W: Number,
    /,
) -> Tensor:
    """Returns a new `[N, C]` from `grad_output`, `[B, D, H, W, C]`."""
    name = "npu_bev_pool_backward"
    require_shape(name, "grad_output", grad_output, *integers(B, D, H, W), *grad_output.shape[-1:])
    cells = _interval_cells(name, geom_feat, interval_lengths, interval_starts)
    grad_feat: Tensor = bev_pool_backward(grad_output.movedim(-1, 1), cells)
    return grad_feat


@torch.no_grad()
def npu_bev_pool_v2(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    B: Number,
    Z: Number,
    Y: Number,
    X: Number,
    /,
) -> Tensor:
    """Returns a new `[B, Z, Y, X, C]`, with each interval of points summed into the cell of its first."""
    require_shape("npu_bev_pool_v2", "ranks_bev", ranks_bev, ranks_bev.numel())
    cells = _interval_cells("npu_bev_pool_v2", ranks_bev[:, None], interval_lengths, interval_starts)[:, 0]
    return BEVPoolV3.apply(depth, feat, ranks_depth, ranks_feat, cells, (B, Z, Y, X, feat.shape[-1]))


def _interval_cells(operator: str, geom_feat: Tensor, lengths: Tensor, starts: Tensor) -> Tensor:
    """Like `geom_feat`: each row's interval's cell, or one off the grid if it has none. `starts` ascend."""
    if geom_feat.dim() != 2:
        raise ValueError(f"{operator}: geom_feat must be [N, 4], got {list(geom_feat.shape)}")
    require_shape(operator, "interval_starts", starts, starts.numel())
    require_shape(operator, "interval_lengths", lengths, starts.numel())
    rows = torch.arange(geom_feat.shape[0], device=geom_feat.device)
    # Counted from 1: interval 0 is an empty one, for the rows before the first start.
    interval = torch.searchsorted(starts.contiguous(), rows, right=True)
    first, length = F.pad(starts, (1, 0))[interval], F.pad(lengths, (1, 0))[interval]
    covered = (first >= 0) & (rows - first < length)
    return torch.where(covered[:, None], indices(geom_feat)[first.clamp(min=0)], -1)
