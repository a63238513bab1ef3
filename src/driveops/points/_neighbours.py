import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import as_floats, limit
from driveops._gradients import Gradients, no_gradients
from driveops._operator import define_operator
from driveops.points._group_points import group_points, group_points_backward


def knn(
    points: Tensor,
    queries: Tensor,
    k: int,
    *,
    point_counts: Tensor | None = None,
    query_counts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Exact k nearest neighbours of each query in its own cloud, as in PointNet++ and DGCNN.

    Neighbours are sorted by distance and then by index. The result is that of brute force with
    `(dx**2 + dy**2) + dz**2`, and so on for more columns, in float32, or in float64 if either tensor has that
    dtype, on every device. A point or query that is not finite has no neighbours and is nobody's neighbour.

    Each call builds a bounding volume hierarchy, so time does not grow with N times M. Far-off points, such
    as placeholders, do not make it coarser. It takes a kilobyte or two for each cloud, however small. Where
    all points are about equally far from a query, as from the centre of a sphere, the search reads them all.
    On CUDA, sorting one query's results takes about k log² k steps. A search that allows more than 64 results
    takes scratch memory of up to 1.5 times their size. On the CPU, a k of up to 3 needs no hierarchy if the
    clouds are small or have few queries.

    The hierarchy holds the three columns that differ most. From nine columns on there is none: all pairs are
    tested, without a table of them. The CPU then rules most out by a matrix product, which works best if the
    points lie within about a hundred times their spread from 0.

    The distances have gradients. Detach the inputs where they only make weights. On CUDA the gradient of
    `points` uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        points: `[B, N, D]`, or `[N, D]` for stacked clouds or a single one. Floating point, with any number
            of columns. A batch has under 2^31 - 1 points.
        queries: `[B, M, D]` or `[M, D]`, like `points`.
        k: any number, even above N.
        point_counts, query_counts: `[B]` each, int32 or int64: the sizes of stacked clouds.

    Returns:
        squared_distances: `[B, M, k]` or `[M, k]`, in float32 or float64, and infinite for missing
            neighbours. Differentiable to any order, in `points` and `queries`.
        indices: of that shape, int64, along the axis `N`. Missing neighbours are -1.

    Raises:
        ValueError: if counts are negative or have another sum. On CUDA all clouds count as empty instead,
            the distances are NaN, and the gradients are 0.

    Example:
        >>> points = torch.tensor([[0.0, 0, 0], [4, 0, 0], [1, 0, 0]])
        >>> squared_distances, indices = knn(points, torch.tensor([[2.0, 0, 0]]), 4)
        >>> squared_distances.tolist(), indices.tolist()
        ([[1.0, 4.0, 4.0, inf]], [[2, 0, 1, -1]])
    """
    squared_distances, indices = _knn_op(points, queries, point_counts, query_counts, k)
    return squared_distances, indices


def ball_query(
    points: Tensor,
    queries: Tensor,
    radius: float,
    num_samples: int,
    *,
    min_radius: float = 0.0,
    point_counts: Tensor | None = None,
    query_counts: Tensor | None = None,
) -> Tensor:
    """The first points within a radius of each query, as in PointNet++.

    Points are taken by index and not by distance, as PointNet++ was trained. A point counts if its distance
    is 0, or at least `min_radius` and below `radius`. Tensors, arithmetic and cost are those of `knn`, with
    three columns.

    Returns:
        `[B, M, num_samples]` or `[M, num_samples]` int64. The first point found fills the remaining slots,
        and an empty ball is all -1.

    Example:
        >>> points = torch.tensor([[5.0, 0, 0], [0.5, 0, 0], [1, 0, 0], [0, 0, 0]])
        >>> ball_query(points, torch.tensor([[0.0, 0, 0], [9, 9, 9]]), radius=1, num_samples=3).tolist()
        [[1, 3, 1], [-1, -1, -1]]
    """
    indices: Tensor = _ball_op(points, queries, point_counts, query_counts, radius, num_samples, min_radius)
    return indices


def cylinder_query(
    points: Tensor,
    queries: Tensor,
    rotations: Tensor,
    radius: float,
    height_range: Sequence[float],
    num_samples: int,
    *,
    point_counts: Tensor | None = None,
    query_counts: Tensor | None = None,
) -> Tensor:
    """The first points strictly inside a cylinder around each query, as in GraspNet.

    The other arguments, the order and the result are those of `ball_query`.

    Args:
        rotations: `[B, M, 3, 3]` or `[M, 3, 3]`, floating point. The columns are the cylinder's axes, the
            first along its height.
        height_range: the minimum and maximum height, measured from the query.

    Example:
        >>> points = torch.tensor([[0.0, 2, 0], [2, 0, 0], [-2, 0, 0]])
        >>> cylinder_query(points, torch.zeros(1, 3), torch.eye(3)[None], 1, (-1, 3), 2).tolist()
        [[1, 1]]
    """
    indices: Tensor = _cylinder_op(
        points, queries, point_counts, query_counts, rotations, radius, as_floats(height_range), num_samples
    )
    return indices


def radius_pairs(
    points: Tensor,
    queries: Tensor,
    radius: float,
    *,
    max_neighbors: int | None = None,
    point_counts: Tensor | None = None,
    query_counts: Tensor | None = None,
    padded: bool = False,
    inclusive: bool = False,
) -> Tensor:
    """A radius graph: the edges from each query to the points nearer than a radius, as in QCNet.

    Tensors and arithmetic are those of `knn`: rows may have any number of columns, and all of them count.
    The hierarchy holds three columns: those that keep the most points out of the radius, wherever they
    stand. If it takes many columns to keep a point out, the time nears that of testing all pairs.

    E depends on the data, so the call synchronizes with a GPU, and bad counts raise there too.
    `torch.compile` needs its setting `capture_dynamic_output_shape_ops`.

    Args:
        max_neighbors: each query takes only its first so many, by index. None or -1 for no limit.
        padded: if true, E is `max_neighbors` for each query, and -1 follows the last pair. The call then
            does not synchronize with a GPU, and works in a CUDA graph and under `vmap`.
        inclusive: if true, a point at exactly `radius` counts too.

    Returns:
        `[2, E]` int64: queries above points, sorted by query and then by point. Both are numbered through
        the whole batch, as the rows of `points.flatten(0, -2)`.

    Example:
        >>> points = torch.tensor([[0.0, 0], [1, 0], [3, 0]])
        >>> radius_pairs(points, points, 2).tolist()
        [[0, 0, 1, 1, 2], [0, 1, 0, 1, 2]]
    """
    pairs: Tensor = _pairs_op(
        points, queries, point_counts, query_counts, radius, limit(max_neighbors), padded, inclusive
    )
    return pairs


def cube_pairs(
    points: Tensor,
    queries: Tensor,
    half_size: float,
    *,
    max_neighbors: int | None = None,
    point_counts: Tensor | None = None,
    query_counts: Tensor | None = None,
    padded: bool = False,
) -> Tensor:
    """The edges from each query to the points in an axis-aligned cube around it, as in PV-RCNN++.

    A point counts if its x, y and z each differ from the query's by at most `half_size`, so the border is
    included. Tensors and arithmetic are those of `knn`, with three columns. The other arguments and the
    result are those of `radius_pairs`. Pairs past `max_neighbors` are never listed.

    Example:
        >>> points = torch.tensor([[1.0, 1, -1], [0, 1.5, 0], [0, 0, 0.5]])
        >>> cube_pairs(points, torch.zeros(1, 3), 1).tolist()
        [[0, 0], [0, 2]]
    """
    pairs: Tensor = _cube_op(
        points, queries, point_counts, query_counts, half_size, limit(max_neighbors), padded
    )
    return pairs


def _fake_indices(queries: Tensor, count: int) -> Tensor:
    return queries.new_empty(*queries.shape[:-1], count, dtype=torch.int64)


def _fake_knn(points: Tensor, queries: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    indices = _fake_indices(queries, others[-1])
    is_wide = torch.float64 in (points.dtype, queries.dtype)
    return indices.new_empty(indices.shape, dtype=torch.float64 if is_wide else torch.float32), indices


def _setup_knn_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:2], output[1])


def _knn_backward(ctx: Any, gradient: Tensor | None, unused: Tensor) -> Gradients:
    if gradient is None:
        return no_gradients(ctx)
    points, queries, indices = ctx.saved_tensors
    is_found = (indices >= 0)[..., None]
    offsets = group_points(points.to(gradient.dtype), indices) - queries[..., None, :]
    grad_offsets = 2 * gradient[..., None].where(is_found, 0) * offsets.where(is_found, 0)
    grad_points = (
        group_points_backward(grad_offsets, points.shape, indices).to(points.dtype)
        if ctx.needs_input_grad[0]
        else None
    )
    grad_queries = -grad_offsets.sum(dim=-2).to(queries.dtype) if ctx.needs_input_grad[1] else None
    return grad_points, grad_queries, None, None, None


def _fake_pairs(points: Tensor, queries: Tensor, *others: Any) -> Tensor:
    max_neighbors, padded = others[3:5]
    size = (
        math.prod(queries.shape[:-1]) * max_neighbors
        if padded
        else torch.library.get_ctx().new_dynamic_size()
    )
    return points.new_empty(2, size, dtype=torch.int64)


_INPUTS = "Tensor points, Tensor queries, Tensor? point_counts, Tensor? query_counts"
_knn_op = define_operator(
    f"knn({_INPUTS}, SymInt k) -> (Tensor, Tensor)", _fake_knn, _setup_knn_context, _knn_backward
)
_ball_op = define_operator(
    f"ball_query({_INPUTS}, float radius, SymInt num_samples, float min_radius) -> Tensor",
    lambda points, queries, *others: _fake_indices(queries, others[-2]),
)
_cylinder_op = define_operator(
    f"cylinder_query({_INPUTS}, Tensor rotations, float radius, float[] height_range, SymInt num_samples)"
    " -> Tensor",
    lambda points, queries, *others: _fake_indices(queries, others[-1]),
)
_pairs_op = define_operator(
    f"radius_pairs({_INPUTS}, float radius, SymInt max_neighbors, bool padded, bool inclusive=False)"
    " -> Tensor",
    _fake_pairs,
)
_cube_op = define_operator(
    f"cube_pairs({_INPUTS}, float half_size, SymInt max_neighbors, bool padded) -> Tensor", _fake_pairs
)
