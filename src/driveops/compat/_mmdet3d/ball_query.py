"""The search of PointNet++, with an inner radius."""

from torch import Tensor

from driveops.compat._common.arguments import Number, integers, require_shape
from driveops.compat._mmcv.neighbours import ball_query_forward

__all__ = ["ball_query_wrapper"]


def ball_query_wrapper(
    b: Number,
    n: Number,
    m: Number,
    min_radius: Number,
    max_radius: Number,
    nsample: Number,
    new_xyz: Tensor,
    xyz: Tensor,
    idx: Tensor,
) -> None:
    """A point at the very centre is always found, and an empty ball is all 0. Natively `ball_query`."""
    require_shape("ball_query_wrapper", "xyz", xyz, *integers(b, n), 3)
    ball_query_forward(new_xyz, xyz, idx, b, n, m, min_radius, max_radius, nsample)
