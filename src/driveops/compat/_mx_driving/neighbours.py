"""mx_driving's samplings and searches. Their indices are int32, and 0 where there is no point to name."""

from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, indices, integer, real, require_axes
from driveops.compat._common.content import required
from driveops.compat._tracing import is_exporting


def _filled(found: Tensor) -> Tensor:
    return found.int().clamp(min=0)


def furthest_point_sampling(point_xyz: Tensor, num_points: Number) -> Tensor:
    """`[B, num_points]`.

    It starts at point 0, which repeats once all are taken. Distances are at least float32, and not capped at
    1e10. A point that is not finite is never chosen.
    """
    require_axes("furthest_point_sampling", point_xyz=(point_xyz, "B, N, 3"))
    return _filled(driveops.furthest_point_sample(point_xyz, integer(num_points)))


npu_furthest_point_sampling = furthest_point_sampling


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: Number) -> Tensor:
    """`[B, num_points]` for distances `[B, N, N]`. The rules are those of `furthest_point_sampling`."""
    return _filled(driveops.furthest_point_sample_from_distances(points_dist, integer(num_points)))


def knn(k: Number, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """`[B, k, M]`. Without centres, each point is one. No neighbour is too far."""
    centres = xyz if center_xyz is None else center_xyz
    if transposed:
        require_axes("knn", xyz=(xyz, "B, 3, N"), center_xyz=(centres, "B, 3, M"))
        xyz, centres = xyz.mT, centres.mT
    else:
        require_axes("knn", xyz=(xyz, "B, N, 3"), center_xyz=(centres, "B, M, 3"))
    return _filled(driveops.knn(xyz, centres, integer(k))[1]).mT.contiguous()


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Distances, not squared, and indices into `source`: each `[B, N, 3]`. A missing one is at infinity."""
    require_axes("three_nn", target=(target, "B, N, 3"), source=(source, "B, M, 3"))
    squared_distances, nearest = driveops.knn(source.detach(), target.detach(), 3)
    return squared_distances.sqrt().to(target.dtype), _filled(nearest)


def _counts(argument: str, offsets: Tensor, num_rows: int) -> Tensor:
    if is_exporting():  # the operator checks the counts, and their sum
        return required(indices(offsets).diff(), offsets[0] != 0, f"radius: {argument} must start at 0")
    bounds = offsets.tolist()
    if not bounds or bounds[0] != 0 or bounds[-1] != num_rows or bounds != sorted(bounds):
        raise ValueError(f"radius: {argument} must be offsets that rise from 0 to {num_rows}, got {bounds}")
    return indices(offsets).diff()


def radius(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, r: Number, max_num_neighbors: Number
) -> Tensor:
    """`[2, E]`: rows of `y` above rows of `x`. Sample b is the rows from `ptr[b]` up to `ptr[b + 1]`.

    A sample may be empty. Offsets that do not cover the rows raise. It reads them on the host, so it waits
    for a GPU and does not compile to one graph.
    """
    require_axes("radius", x=(x, "N, D"), y=(y, "M, D"), ptr_x=(ptr_x, "B+1"), ptr_y=(ptr_y, "B+1"))
    x_counts, y_counts = _counts("ptr_x", ptr_x, x.shape[0]), _counts("ptr_y", ptr_y, y.shape[0])
    return driveops.radius_pairs(
        x, y, real(r), max_neighbors=integer(max_num_neighbors), point_counts=x_counts, query_counts=y_counts
    ).int()


def cylinder_query(
    radius: Number, hmin: Number, hmax: Number, nsample: Number, new_xyz: Tensor, xyz: Tensor, rot: Tensor
) -> Tensor:
    """`[B, M, nsample]` indices into `xyz`, around the centres `new_xyz`. `rot` may have its rows joined.

    `nsample` may exceed the number of points.
    """
    matrices = "B, M, 9" if rot.ndim == 3 else "B, M, 3, 3"
    require_axes("cylinder_query", new_xyz=(new_xyz, "B, M, 3"), xyz=(xyz, "B, N, 3"), rot=(rot, matrices))
    rotations, heights = rot.reshape(*new_xyz.shape, 3), (real(hmin), real(hmax))
    return _filled(driveops.cylinder_query(xyz, new_xyz, rotations, real(radius), heights, integer(nsample)))


class AdsFurthestPointSampling:
    apply = staticmethod(furthest_point_sampling)


class AdsFurthestPointSamplingWithDistFunction:
    apply = staticmethod(furthest_point_sample_with_dist)


class Knn:
    apply = staticmethod(knn)


class ThreeNN:
    apply = staticmethod(three_nn)


class Radius:
    apply = staticmethod(radius)


class CylinderQuery:
    apply = staticmethod(cylinder_query)
