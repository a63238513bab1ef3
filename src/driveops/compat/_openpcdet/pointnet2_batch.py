"""PointNet++ on clouds of one size. Features are `[B, C, N]`, and indices count within each cloud."""

from torch import Tensor

import driveops
from driveops import grad
from driveops.compat._common.arguments import Number, indices, integer, integers, real, require_shape
from driveops.compat._common.buffers import fill
from driveops.compat._common.channel_gathers import gather, scatter_add
from driveops.compat._common.point_indices import fill_indices

__all__ = [
    "ball_query_wrapper",
    "gather_points_grad_wrapper",
    "gather_points_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def ball_query_wrapper(
    b: Number,
    n: Number,
    m: Number,
    radius: Number,
    nsample: Number,
    new_xyz: Tensor,
    xyz: Tensor,
    idx: Tensor,
) -> None:
    """An empty ball is all 0. Natively `ball_query`."""
    require_shape("ball_query_wrapper", "xyz", xyz, *integers(b, n), 3)
    fill_indices("ball_query_wrapper", idx, driveops.ball_query(xyz, new_xyz, real(radius), integer(nsample)))


def three_nn_wrapper(
    b: Number, n: Number, m: Number, unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    """A missing neighbour is point 0, at infinity. Natively `knn`."""
    name = "three_nn_wrapper"
    require_shape(name, "known", known, *integers(b, m), 3)
    squared_distances, nearest = driveops.knn(known, unknown, 3)
    fill_indices(name, idx, nearest)
    fill(name, dist2=(dist2, squared_distances))


def gather_points_wrapper(
    b: Number, c: Number, n: Number, npoints: Number, features: Tensor, idx: Tensor, out: Tensor
) -> None:
    """Natively `group_points`, with the channels last."""
    gather("gather_points_wrapper", features, idx, out)


def gather_points_grad_wrapper(
    b: Number, c: Number, n: Number, npoints: Number, grad_out: Tensor, idx: Tensor, grad_features: Tensor
) -> None:
    scatter_add("gather_points_grad_wrapper", grad_out, idx, grad_features)


def group_points_wrapper(
    b: Number,
    c: Number,
    n: Number,
    npoints: Number,
    nsample: Number,
    features: Tensor,
    idx: Tensor,
    out: Tensor,
) -> None:
    """Natively `group_points`, with the channels last."""
    gather("group_points_wrapper", features, idx, out)


def group_points_grad_wrapper(
    b: Number,
    c: Number,
    n: Number,
    npoints: Number,
    nsample: Number,
    grad_out: Tensor,
    idx: Tensor,
    grad_features: Tensor,
) -> None:
    scatter_add("group_points_grad_wrapper", grad_out, idx, grad_features)


def three_interpolate_wrapper(
    b: Number, c: Number, m: Number, n: Number, features: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    """Natively `interpolate_points`, with the channels last."""
    name = "three_interpolate_wrapper"
    require_shape(name, "features", features, *integers(b, c, m))
    fill(name, out=(out, driveops.interpolate_points(features.mT, indices(idx), weight).mT))


def three_interpolate_grad_wrapper(
    b: Number,
    c: Number,
    n: Number,
    m: Number,
    grad_out: Tensor,
    idx: Tensor,
    weight: Tensor,
    grad_features: Tensor,
) -> None:
    require_shape("three_interpolate_grad_wrapper", "grad_features", grad_features, *integers(b, c, m))
    # The buffer stands in for the features, whose values only the gradient of the weights would need.
    inputs = grad_out.mT, grad_features.mT, indices(idx), weight
    grad_features.copy_(grad.interpolate_points_backward(*inputs, output_mask=(True, False))[0].mT)
