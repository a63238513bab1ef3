"""mmcv's samplings and searches. Their indices are int32, and count within each cloud."""

from torch import Tensor

import driveops
from driveops.compat._common.arguments import (
    Number,
    integer,
    real,
    require_axes,
)
from driveops.compat._common.buffers import fill
from driveops.compat._common.point_indices import fill_indices, fill_stacked_balls

__all__ = [
    "ball_query_forward",
    "furthest_point_sampling_forward",
    "furthest_point_sampling_with_dist_forward",
    "knn_forward",
    "stack_ball_query_forward",
    "three_nn_forward",
]

_NO_NEIGHBOUR = 1e10  # the squared distance with which mmcv's knn starts


def furthest_point_sampling_forward(
    points: Tensor, temp: Tensor, idx: Tensor, b: Number, n: Number, m: Number
) -> None:
    """`temp` is scratch, and stays as it is.

    Natively `furthest_point_sample`. Ties go to the lowest index, and a point that is not finite is never
    chosen.
    """
    name = "furthest_point_sampling_forward"
    require_axes(name, points=(points, "B, N, 3"))
    fill_indices(name, idx, driveops.furthest_point_sample(points, integer(m)))


def furthest_point_sampling_with_dist_forward(
    points: Tensor, temp: Tensor, idx: Tensor, b: Number, n: Number, m: Number
) -> None:
    """`points` are the distances, `[B, N, N]`.

    Natively `furthest_point_sample_from_distances`, with the same rules.
    """
    samples = driveops.furthest_point_sample_from_distances(points, integer(m))
    fill_indices("furthest_point_sampling_with_dist_forward", idx, samples)


def knn_forward(
    xyz: Tensor, new_xyz: Tensor, idx: Tensor, dist2: Tensor, b: Number, n: Number, m: Number, nsample: Number
) -> None:
    """Natively `knn`. Ties go to the lowest index."""
    squared_distances, nearest = driveops.knn(xyz, new_xyz, integer(nsample))
    fill_indices("knn_forward", idx, nearest)
    fill("knn_forward", dist2=(dist2, squared_distances.clamp(max=_NO_NEIGHBOUR)))


def three_nn_forward(
    unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor, b: Number, n: Number, m: Number
) -> None:
    """A missing neighbour is at infinity."""
    squared_distances, nearest = driveops.knn(known, unknown, 3)
    fill_indices("three_nn_forward", idx, nearest)
    fill("three_nn_forward", dist2=(dist2, squared_distances))


def ball_query_forward(
    new_xyz: Tensor,
    xyz: Tensor,
    idx: Tensor,
    b: Number,
    n: Number,
    m: Number,
    min_radius: Number,
    max_radius: Number,
    nsample: Number,
) -> None:
    """Natively `ball_query`."""
    found = driveops.ball_query(xyz, new_xyz, real(max_radius), integer(nsample), min_radius=real(min_radius))
    fill_indices("ball_query_forward", idx, found)


def stack_ball_query_forward(
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    idx: Tensor,
    max_radius: Number,
    nsample: Number,
    min_radius: Number = 0.0,
) -> None:
    """An empty ball is -1 and then zeros. mmcv's own has no `min_radius`.

    Counts that do not sum to the rows raise on the CPU.
    """
    found = driveops.ball_query(
        xyz,
        new_xyz,
        real(max_radius),
        integer(nsample),
        min_radius=real(min_radius),
        point_counts=xyz_batch_cnt,
        query_counts=new_xyz_batch_cnt,
    )
    fill_stacked_balls("stack_ball_query_forward", idx, found, xyz_batch_cnt, new_xyz_batch_cnt)
