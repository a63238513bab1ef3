"""PAConv's assembly of kernels: that of `mmcv._ext`, with the sizes first."""

from torch import Tensor

from driveops.compat._common.arguments import Number
from driveops.compat._mmcv.grouping import assign_score_withk_backward, assign_score_withk_forward

__all__ = ["assign_score_withk_backward_wrapper", "assign_score_withk_forward_wrapper"]


def assign_score_withk_forward_wrapper(
    b: Number,
    n0: Number,
    n1: Number,
    m: Number,
    k: Number,
    o: Number,
    aggregate: Number,
    points: Tensor,
    centers: Tensor,
    scores: Tensor,
    knn_idx: Tensor,
    output: Tensor,
) -> None:
    """`aggregate` must be 0, for a sum. The original also sums when it is asked for a mean or a maximum."""
    assign_score_withk_forward(points, centers, scores, knn_idx, output, b, n0, n1, m, k, o, aggregate)


def assign_score_withk_backward_wrapper(
    b: Number,
    n0: Number,
    n1: Number,
    m: Number,
    k: Number,
    o: Number,
    aggregate: Number,
    grad_out: Tensor,
    points: Tensor,
    centers: Tensor,
    scores: Tensor,
    knn_idx: Tensor,
    grad_points: Tensor,
    grad_centers: Tensor,
    grad_scores: Tensor,
) -> None:
    tensors = grad_out, points, centers, scores, knn_idx, grad_points, grad_centers, grad_scores
    assign_score_withk_backward(*tensors, b, n0, n1, m, k, o, aggregate)
