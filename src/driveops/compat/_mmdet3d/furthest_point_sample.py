"""Furthest point sampling, from positions or from distances."""

from torch import Tensor

from driveops.compat._common.arguments import Number, integers, require_shape
from driveops.compat._mmcv.neighbours import furthest_point_sampling_with_dist_forward
from driveops.compat._openpcdet.sampling import farthest_point_sampling_wrapper

__all__ = ["furthest_point_sampling_with_dist_wrapper", "furthest_point_sampling_wrapper"]

furthest_point_sampling_wrapper = farthest_point_sampling_wrapper


def furthest_point_sampling_with_dist_wrapper(
    b: Number, n: Number, m: Number, distances: Tensor, temp: Tensor, idx: Tensor
) -> None:
    """`distances` is `[B, N, N]`. Natively `furthest_point_sample_from_distances`, with the same rules."""
    require_shape("furthest_point_sampling_with_dist_wrapper", "distances", distances, *integers(b, n, n))
    furthest_point_sampling_with_dist_forward(distances, temp, idx, b, n, m)
