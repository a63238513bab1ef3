"""PAConv's assembly of kernels by scores, which mmcv and mx_driving define alike."""

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.compat._common.arguments import require_axes
from driveops.interop import needs_float64


def _of_neighbours(scores: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
    """`[B, P, K, O]`: the sum over m of `scores[b, p, k, m] * features[b, neighbours[b, p, k], m]`.

    As rows of `[B, N * M, O]` that is an interpolation, which never forms `[B, P, K, M, O]`. -1 gives 0.
    """
    num_kernels = features.shape[2]
    kernels = torch.arange(num_kernels, dtype=neighbours.dtype, device=neighbours.device)
    rows = (neighbours[..., None] * num_kernels + kernels).clamp(min=-1).flatten(1, 2)
    sums = driveops.interpolate_points(features.to(scores.dtype).flatten(1, 2), rows, scores.flatten(1, 2))
    return torch.unflatten(sums, 1, neighbours.shape[1:])


def _of_centres(scores: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
    """The same with each group's first neighbour in place of all, which makes it a batched GEMM."""
    firsts = F.pad(neighbours, (0, 1), value=-1)[..., 0]  # K may be 0
    centres = driveops.group_points(features.flatten(2), firsts).to(scores.dtype)
    return scores @ torch.unflatten(centres, 2, features.shape[2:])


@needs_float64
def assign_score_withk(
    scores: Tensor, point_features: Tensor, center_features: Tensor, knn_idx: Tensor, aggregate: str = "sum"
) -> Tensor:
    """PAConv's `[B, O, P, K]`. The first neighbour is the centre, and any outside the cloud gives 0.

    A centre outside the cloud subtracts nothing. It sums in float64. "avg" and "max" raise.
    """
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
    # The two sums may nearly cancel, and so may their gradients by the scores. Products of float32 are exact
    # in float64, where the sums keep 29 more bits than the result needs.
    weights = scores.where(inside[..., None], 0).double()
    sums = _of_neighbours(weights, point_features, neighbours)
    sums = sums - _of_centres(weights, center_features, neighbours)
    return sums.to(point_features.dtype).where(inside[..., None], 0).movedim(-1, 1).contiguous()
