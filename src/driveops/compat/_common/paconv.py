"""PAConv's assembly of kernels by scores, which mmcv and mx_driving define alike."""

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import require_axes


def _weighted_over_kernels(scores: Tensor, features: Tensor, points: Tensor) -> Tensor:
    """`[B, P * K, O]`: the sum over m of `scores[b, p, k, m] * features[b, points[b, p, k], m]`, or 0 for -1.

    As rows of `[B, N * M, O]` that is an interpolation, which never forms `[B, P, K, M, O]`.
    """
    num_kernels = features.shape[2]
    kernels = torch.arange(num_kernels, dtype=points.dtype, device=points.device)
    rows = (points[..., None] * num_kernels + kernels).clamp(min=-1)
    # The two sums may nearly cancel, so neither is rounded to a half type.
    wide = features.to(torch.promote_types(features.dtype, torch.float32))
    return driveops.interpolate_points(wide.flatten(1, 2), rows.flatten(1, 2), scores.flatten(1, 2))


def assign_score_withk(
    scores: Tensor, point_features: Tensor, center_features: Tensor, knn_idx: Tensor, aggregate: str = "sum"
) -> Tensor:
    """PAConv's `[B, O, P, K]`. The first neighbour is the centre, and any outside the cloud gives 0."""
    name = "assign_score_withk"
    require_axes(
        name,
        scores=(scores, "B, P, K, M"),
        point_features=(point_features, "B, N, M, O"),
        center_features=(center_features, "B, N, M, O"),
        knn_idx=(knn_idx, "B, P, K"),
    )
    if not point_features.is_floating_point():
        raise ValueError(f"{name}: point_features must be floating point, got {point_features.dtype}")
    if aggregate in ("avg", "max"):  # the original sums for every other word
        raise ValueError(f"{name}: aggregate must be 'sum', got {aggregate!r}")
    inside = (knn_idx >= 0) & (knn_idx < point_features.shape[1])
    neighbours = knn_idx.int().where(inside, -1)
    centres = neighbours[..., :1].where(inside, -1)
    sums = _weighted_over_kernels(scores, point_features, neighbours)
    sums = sums - _weighted_over_kernels(scores, center_features, centres)
    return torch.unflatten(sums.to(point_features.dtype).mT.contiguous(), 2, knn_idx.shape[1:])
