# ruff: noqa: N803  (the grid's sides have mx_driving's names)
"""The BEV poolings of `mx_driving._C`: single passes without autograd, for callers' own Functions.

Lengths come before starts. Intervals may come in any order. Ones that overlap or leave the rows raise, or
give NaN on CUDA.
"""

import torch
from torch import Tensor

from driveops import grad
from driveops.compat._common.arguments import Number, indices, integers, require_axes, require_shape
from driveops.compat._mx_driving.camera import bev_pool
from driveops.compat._mx_driving.intervals import Intervals
from driveops.compat._mx_driving.pooling import BEVPoolV3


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
    intervals, cells = _interval_cells("npu_bev_pool", geom_feat, interval_lengths, interval_starts)
    return intervals.checked(bev_pool(feat, cells, B, D, H, W)).movedim(1, -1).contiguous()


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
    intervals, cells = _interval_cells(name, geom_feat, interval_lengths, interval_starts)
    return intervals.checked(grad.bev_pool_backward(grad_output.movedim(-1, 1), cells))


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
    intervals = Intervals("npu_bev_pool_v2", interval_starts, interval_lengths, ranks_bev.numel())
    cells = intervals.of_first_row("ranks_bev", ranks_bev)
    return npu_bev_pool_v3(intervals.checked(depth), feat, ranks_depth, ranks_feat, cells, B, Z, Y, X)


@torch.no_grad()
def npu_bev_pool_v2_backward(
    grad_out: Tensor,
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
) -> tuple[Tensor, Tensor]:
    """Returns new gradients of `depth` and `feat`. Here the intervals are runs of `ranks_feat`."""
    name = "npu_bev_pool_v2_backward"
    require_shape(name, "grad_out", grad_out, *integers(B, Z, Y, X), feat.shape[-1])
    require_shape(name, "ranks_bev", ranks_bev, ranks_feat.numel())
    intervals = Intervals(name, interval_starts, interval_lengths, ranks_feat.numel())
    rows = intervals.of_first_row("ranks_feat", ranks_feat)
    cells = indices(ranks_bev).where(rows != -1, -1)
    return _gradients(intervals.checked(grad_out), depth, feat, ranks_depth, rows, cells)


@torch.no_grad()
def npu_bev_pool_v3(
    depth: Tensor | None,
    feat: Tensor,
    ranks_depth: Tensor | None,
    ranks_feat: Tensor | None,
    ranks_bev: Tensor,
    B: Number,
    Z: Number,
    Y: Number,
    X: Number,
    /,
) -> Tensor:
    """Returns a new `[B, Z, Y, X, C]`. `ranks_bev` holds flat cells, also without `depth`."""
    depth, ranks_depth, ranks_feat = _weights("npu_bev_pool_v3", depth, feat, ranks_depth, ranks_feat)
    return BEVPoolV3.apply(depth, feat, ranks_depth, ranks_feat, ranks_bev, (B, Z, Y, X, feat.shape[-1]))


@torch.no_grad()
def npu_bev_pool_v3_backward(
    grad_out: Tensor,
    depth: Tensor | None,
    feat: Tensor,
    ranks_depth: Tensor | None,
    ranks_feat: Tensor | None,
    ranks_bev: Tensor,
    /,
) -> tuple[Tensor | None, Tensor]:
    """Returns new gradients of `depth`, or None without one, and of `feat`."""
    name = "npu_bev_pool_v3_backward"
    require_axes(name, grad_out=(grad_out, f"B, Z, Y, X, {feat.shape[-1]}"))
    weights, ranks_depth, ranks_feat = _weights(name, depth, feat, ranks_depth, ranks_feat)
    grad_depth, grad_feat = _gradients(grad_out, weights, feat, ranks_depth, ranks_feat, ranks_bev)
    return None if depth is None else grad_depth, grad_feat


def _interval_cells(
    operator: str, geom_feat: Tensor, lengths: Tensor, starts: Tensor
) -> tuple[Intervals, Tensor]:
    """The intervals, and like `geom_feat`, each row's interval's cell, or one off the grid if it has none."""
    require_axes(operator, geom_feat=(geom_feat, "N, 4"))
    num_rows = geom_feat.shape[0]
    intervals = Intervals(operator, starts, lengths, num_rows)
    first = intervals.of_first_row("geom_feat", torch.arange(num_rows, device=geom_feat.device))
    cells = indices(geom_feat).index_select(0, first.clamp(0, num_rows - 1))
    return intervals, cells.masked_fill_(first[:, None] < 0, -1)


def _weights(
    operator: str, depth: Tensor | None, feat: Tensor, ranks_depth: Tensor | None, ranks_feat: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """`depth` and the two ranks. Without `depth`, each row of `feat` is a point of weight 1."""
    if depth is None:
        rows = torch.arange(feat.flatten(0, -2).shape[0], device=feat.device)
        return feat.new_ones(rows.shape[0]), rows, rows
    if ranks_depth is None or ranks_feat is None:
        raise ValueError(f"{operator}: ranks_depth and ranks_feat must be tensors if depth is, got None")
    return depth, ranks_depth, ranks_feat


def _gradients(
    grad_out: Tensor, depth: Tensor, feat: Tensor, ranks_depth: Tensor, ranks_feat: Tensor, ranks_bev: Tensor
) -> tuple[Tensor, Tensor]:
    inputs = feat.flatten(0, -2), depth.flatten(), *map(indices, (ranks_feat, ranks_depth, ranks_bev))
    grad_feat, grad_depth = grad.bev_pool_weighted_backward(grad_out.to(feat.dtype).movedim(-1, 1), *inputs)
    return grad_depth.view(depth.shape), grad_feat.view(feat.shape)
