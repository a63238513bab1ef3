# ruff: noqa: E741, N803  (B, N0, O and the like are mmcv's keywords)
"""mmcv's gathers of point features. Channels are on axis 1, and indices count within each cloud.

The gathers are natively `group_points`, with the channels last. An index outside the cloud is an error. Half
gradients are summed in float32.
"""

import torch
from torch import Tensor

import driveops
from driveops import grad
from driveops.compat._common.arguments import Number, indices
from driveops.compat._common.buffers import fill
from driveops.compat._common.channel_gathers import gather, scatter_add
from driveops.compat._common.paconv import assign_score_withk
from driveops.compat._common.point_indices import stacked_rows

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


def gather_points_forward(
    points: Tensor, idx: Tensor, out: Tensor, b: Number, c: Number, n: Number, npoints: Number
) -> None:
    gather("gather_points_forward", points, idx, out)


def gather_points_backward(
    grad_out: Tensor, idx: Tensor, grad_points: Tensor, b: Number, c: Number, n: Number, npoints: Number
) -> None:
    scatter_add("gather_points_backward", grad_out, idx, grad_points)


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
    gather("group_points_forward", points, idx, out)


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
    scatter_add("group_points_backward", grad_out, idx, grad_points)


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
    rows = stacked_rows(name, idx, idx_batch_cnt, features_batch_cnt)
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
    rows = stacked_rows("stack_group_points_backward", idx, idx_batch_cnt, features_batch_cnt)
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
