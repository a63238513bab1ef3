"""PointNet++ on stacked clouds. Features are `[N, C]`.

Counts that do not sum to the rows make a search raise on the CPU.
"""

from torch import Tensor

import driveops
from driveops import grad
from driveops.compat._common.arguments import Number, indices, integer, real
from driveops.compat._common.buffers import fill
from driveops.compat._common.point_indices import clouds_of_queries, fill_stacked_balls, stacked_rows

__all__ = [
    "ball_query_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def ball_query_wrapper(
    b: Number,
    m: Number,
    radius: Number,
    nsample: Number,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    idx: Tensor,
) -> None:
    """Indices count within each cloud. An empty ball is -1 and then zeros. Natively `ball_query`."""
    counts = {"point_counts": xyz_batch_cnt, "query_counts": new_xyz_batch_cnt}
    found = driveops.ball_query(xyz, new_xyz, real(radius), integer(nsample), min_radius=0, **counts)
    fill_stacked_balls("ball_query_wrapper", idx, found, **counts)


def group_points_wrapper(
    b: Number,
    m: Number,
    c: Number,
    nsample: Number,
    features: Tensor,
    features_batch_cnt: Tensor,
    idx: Tensor,
    idx_batch_cnt: Tensor,
    out: Tensor,
) -> None:
    """`out` is `[M, C, S]`. Indices count within each cloud, and one outside it gives zeros.

    Natively `group_points`.
    """
    name = "group_points_wrapper"
    rows = stacked_rows(name, idx, idx_batch_cnt, features_batch_cnt)
    fill(name, out=(out, driveops.group_points(features, rows).mT))


def group_points_grad_wrapper(
    b: Number,
    m: Number,
    c: Number,
    n: Number,
    nsample: Number,
    grad_out: Tensor,
    idx: Tensor,
    idx_batch_cnt: Tensor,
    features_batch_cnt: Tensor,
    grad_features: Tensor,
) -> None:
    rows = stacked_rows("group_points_grad_wrapper", idx, idx_batch_cnt, features_batch_cnt)
    grad_features.copy_(grad.group_points_backward(grad_out.mT, grad_features.shape, rows))


def three_nn_wrapper(
    unknown: Tensor,
    unknown_batch_cnt: Tensor,
    known: Tensor,
    known_batch_cnt: Tensor,
    dist2: Tensor,
    idx: Tensor,
) -> None:
    """Indices count through all rows. A missing neighbour is its cloud's first row, at infinity.

    Natively `knn`.
    """
    squared_distances, nearest = driveops.knn(
        known, unknown, 3, point_counts=known_batch_cnt, query_counts=unknown_batch_cnt
    )
    starts, _ = clouds_of_queries(known_batch_cnt, unknown_batch_cnt, unknown.shape[0])
    fill("three_nn_wrapper", dist2=(dist2, squared_distances), idx=(idx, nearest.maximum(starts)))


def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    """Indices count through all rows. Natively `interpolate_points`."""
    fill("three_interpolate_wrapper", out=(out, driveops.interpolate_points(features, indices(idx), weight)))


def three_interpolate_grad_wrapper(
    grad_out: Tensor, idx: Tensor, weight: Tensor, grad_features: Tensor
) -> None:
    # The buffer stands in for the features, whose values only the gradient of the weights would need.
    inputs = grad_out, grad_features, indices(idx), weight
    grad_features.copy_(grad.interpolate_points_backward(*inputs, output_mask=(True, False))[0])
