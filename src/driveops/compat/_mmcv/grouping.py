# ruff: noqa: E741, N803  (B, N0, O and the like are mmcv's keywords)
"""mmcv's gathers of point features. Channels are on axis 1, and indices count within each cloud.

The gathers are natively `group_points`, with the channels last. An index outside the cloud is an error. Half
gradients are summed in float32.
"""

import torch
from torch import Tensor

import driveops
from driveops import grad
from driveops.compat._common.arguments import (
    Number,
    indices,
    require_axes,
    require_shape,
    widened,
)
from driveops.compat._common.buffers import fill
from driveops.compat._common.paconv import assign_score_withk
from driveops.compat._mmcv.neighbours import clouds_of_queries

__all__ = [
    "assign_score_withk_backward",
    "assign_score_withk_forward",
    "gather_points_backward",
    "gather_points_forward",
    "group_points_backward",
    "group_points_forward",
    "stack_group_points_backward",
    "stack_group_points_forward",
    "three_interpolate_backward",
    "three_interpolate_forward",
]


def _for_each_channel(operator: str, points: Tensor, idx: Tensor, argument: str, groups: Tensor) -> Tensor:
    """`[B, C, M * S]`, for torch's gather: the native one reads rows, so it would need two transposes."""
    require_axes(operator, points=(points, "B, C, N"), idx=(idx, "B, M, S" if idx.ndim > 2 else "B, M"))
    require_shape(operator, argument, groups, *points.shape[:2], *idx.shape[1:])
    return idx.flatten(1).long()[:, None].expand(-1, points.shape[1], -1)


def _gather(operator: str, points: Tensor, idx: Tensor, out: Tensor) -> None:
    index = _for_each_channel(operator, points, idx, "out", out)
    torch.gather(points.detach(), 2, index, out=out.view(index.shape))


def _scatter_add(operator: str, grad_out: Tensor, idx: Tensor, grad_points: Tensor) -> None:
    index = _for_each_channel(operator, grad_points, idx, "grad_out", grad_out)
    sums = widened(operator, "grad_points", grad_points)
    grad_points.copy_(sums.scatter_add_(2, index, grad_out.flatten(2).to(sums.dtype)))


def gather_points_forward(
    points: Tensor, idx: Tensor, out: Tensor, b: Number, c: Number, n: Number, npoints: Number
) -> None:
    _gather("gather_points_forward", points, idx, out)


def gather_points_backward(
    grad_out: Tensor, idx: Tensor, grad_points: Tensor, b: Number, c: Number, n: Number, npoints: Number
) -> None:
    _scatter_add("gather_points_backward", grad_out, idx, grad_points)


def group_points_forward(
    points: Tensor,
    idx: Tensor,
    out: Tensor,
    b: Number,
    c: Number,
    n: Number,
    npoints: Number,
    nsample: Number,
) -> None:
    _gather("group_points_forward", points, idx, out)


def group_points_backward(
    grad_out: Tensor,
    idx: Tensor,
    grad_points: Tensor,
    b: Number,
    c: Number,
    n: Number,
    npoints: Number,
    nsample: Number,
) -> None:
    _scatter_add("group_points_backward", grad_out, idx, grad_points)


def _stacked_rows(operator: str, idx: Tensor, idx_batch_cnt: Tensor, features_batch_cnt: Tensor) -> Tensor:
    """-1 for an index outside its cloud: PV-RCNN gives an empty ball the index 0, even in an empty cloud."""
    require_axes(
        operator,
        idx=(idx, "M, S"),
        idx_batch_cnt=(idx_batch_cnt, "B"),
        features_batch_cnt=(features_batch_cnt, "B"),
    )
    starts, sizes = clouds_of_queries(features_batch_cnt, idx_batch_cnt, len(idx))
    return (indices(idx) + starts).where((idx >= 0) & (idx < sizes), -1)


def stack_group_points_forward(
    features: Tensor,
    features_batch_cnt: Tensor,
    idx: Tensor,
    idx_batch_cnt: Tensor,
    out: Tensor,
    b: Number,
    c: Number,
    m: Number,
    nsample: Number,
) -> None:
    """An index outside its own cloud gives zeros."""
    name = "stack_group_points_forward"
    rows = _stacked_rows(name, idx, idx_batch_cnt, features_batch_cnt)
    fill(name, out=(out, driveops.group_points(features, rows).mT))


def stack_group_points_backward(
    grad_out: Tensor,
    idx: Tensor,
    idx_batch_cnt: Tensor,
    features_batch_cnt: Tensor,
    grad_features: Tensor,
    b: Number,
    c: Number,
    m: Number,
    n: Number,
    nsample: Number,
) -> None:
    rows = _stacked_rows("stack_group_points_backward", idx, idx_batch_cnt, features_batch_cnt)
    grad_features.copy_(grad.group_points_backward(grad_out.mT, grad_features.shape, rows))


def three_interpolate_forward(
    points: Tensor, idx: Tensor, weight: Tensor, out: Tensor, b: Number, c: Number, m: Number, n: Number
) -> None:
    """Natively `interpolate_points`.

    An index of -1 adds nothing, and any other outside the cloud raises on the CPU.
    """
    fill(
        "three_interpolate_forward",
        out=(out, driveops.interpolate_points(points.mT, indices(idx), weight).mT),
    )


def three_interpolate_backward(
    grad_out: Tensor,
    idx: Tensor,
    weight: Tensor,
    grad_points: Tensor,
    b: Number,
    c: Number,
    n: Number,
    m: Number,
) -> None:
    # The buffer stands in for the features, whose values only the gradient of the weights would need.
    inputs = grad_points.mT, indices(idx), weight
    grad_points.copy_(grad.interpolate_points_backward(grad_out.mT, *inputs, output_mask=(True, False))[0].mT)


def assign_score_withk_forward(
    points: Tensor,
    centers: Tensor,
    scores: Tensor,
    knn_idx: Tensor,
    output: Tensor,
    B: Number,
    N0: Number,
    N1: Number,
    M: Number,
    K: Number,
    O: Number,
    aggregate: Number,
) -> None:
    """`aggregate` is 0 for a sum. mmcv's kernel also sums when it is asked for a mean or a maximum.

    Here those two raise. It is `interpolate_points` and a matrix product, in float64.
    """
    if aggregate != 0:
        raise ValueError(f"assign_score_withk: aggregate must be 'sum', which is 0, got {aggregate}")
    fill("assign_score_withk_forward", output=(output, assign_score_withk(scores, points, centers, knn_idx)))


def assign_score_withk_backward(
    grad_out: Tensor,
    points: Tensor,
    centers: Tensor,
    scores: Tensor,
    knn_idx: Tensor,
    grad_points: Tensor,
    grad_centers: Tensor,
    grad_scores: Tensor,
    B: Number,
    N0: Number,
    N1: Number,
    M: Number,
    K: Number,
    O: Number,
    aggregate: Number,
) -> None:
    inputs = scores, points, centers = [each.detach().requires_grad_() for each in (scores, points, centers)]
    with torch.enable_grad():
        output = assign_score_withk(scores, points, centers, knn_idx)
    scores_gradient, points_gradient, centers_gradient = torch.autograd.grad(output, inputs, grad_out)
    fill(
        "assign_score_withk_backward",
        grad_points=(grad_points, points_gradient),
        grad_centers=(grad_centers, centers_gradient),
        grad_scores=(grad_scores, scores_gradient),
    )
