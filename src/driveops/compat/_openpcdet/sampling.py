"""The sampling that both of OpenPCDet's PointNet++ extensions have."""

from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integer, integers, require_shape
from driveops.compat._common.point_indices import fill_indices

__all__ = ["farthest_point_sampling_wrapper"]


def farthest_point_sampling_wrapper(
    b: Number, n: Number, m: Number, xyz: Tensor, temp: Tensor, idx: Tensor
) -> None:
    """`idx` is `[B, m]`, and starts at each cloud's first point. `temp` is scratch, and stays as it is.

    Natively `furthest_point_sample`. Ties go to the lowest index, and a point that is not finite is never
    chosen.
    """
    name = "farthest_point_sampling_wrapper"
    require_shape(name, "xyz", xyz, *integers(b, n), 3)
    fill_indices(name, idx, driveops.furthest_point_sample(xyz, integer(m)))
