"""The nearest points, by rising distance."""

from torch import Tensor

from driveops.compat._common.arguments import Number, integers, require_shape
from driveops.compat._mmcv.neighbours import knn_forward

__all__ = ["knn_wrapper"]


def knn_wrapper(
    b: Number, n: Number, m: Number, nsample: Number, xyz: Tensor, new_xyz: Tensor, idx: Tensor, dist2: Tensor
) -> None:
    """A missing neighbour is point 0, at 1e10. `nsample` may exceed 100. Natively `knn`."""
    require_shape("knn_wrapper", "xyz", xyz, *integers(b, n), 3)
    knn_forward(xyz, new_xyz, idx, dist2, b, n, m, nsample)
