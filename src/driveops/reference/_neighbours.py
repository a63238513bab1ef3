from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.reference._common.clouds import arithmetic_dtype, cloud_sizes, squared_distances
from driveops.reference._group_points import group_points

# (rows of the queries, those queries, their cloud) -> [M, N]
_Measure = Callable[[slice, Tensor, Tensor], Tensor]
_PAIRS_AT_ONCE = 2**24


def knn(
    points: Tensor,
    queries: Tensor,
    k: int,
    *,
    point_counts: Tensor | None = None,
    query_counts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    shape = *queries.shape[:-1], k
    indices = points.new_empty(shape, dtype=torch.int64).flatten(0, -2)
    for rows, start, table in _tables(points, queries, point_counts, query_counts, _distances):
        table = F.pad(table.nan_to_num(torch.inf, torch.inf), (0, k), value=torch.inf)
        nearest, order = (each[:, :k] for each in table.sort(stable=True))
        indices[rows] = (order + start * (points.ndim == 2)).where(nearest < torch.inf, -1)
    indices, dtype = indices.view(shape), arithmetic_dtype(points, queries)
    offsets = group_points(points.to(dtype), indices) - queries.to(dtype)[..., None, :]
    first, *others = offsets.where(indices[..., None] >= 0, 0).square().unbind(dim=-1)
    return sum(others, first).where(indices >= 0, torch.inf), indices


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
    in_ball = partial(_in_ball, radius, min_radius)
    return _first_hits(points, queries, point_counts, query_counts, in_ball, num_samples)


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
    def in_cylinder(rows: slice, centres: Tensor, cloud: Tensor) -> Tensor:
        axes = rotations.flatten(0, -3)[rows, None].to(cloud.dtype)
        x, y, z = ((cloud - centres[:, None])[..., None] * axes).unbind(dim=2)
        height, across, up = (x + y + z).unbind(dim=2)
        min_height, max_height, reach = cloud.new_tensor([*height_range, radius])
        is_near: Tensor = across.square() + up.square() < reach.square()
        return is_near & torch.gt(height, min_height) & torch.lt(height, max_height)

    return _first_hits(points, queries, point_counts, query_counts, in_cylinder, num_samples)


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
    def in_closed_ball(rows: slice, centres: Tensor, cloud: Tensor) -> Tensor:
        distances = squared_distances(centres, cloud)
        return distances.le(cloud.new_tensor(radius).square()) & distances.isfinite()

    holds = in_closed_ball if inclusive else partial(_in_ball, radius, 0)
    return _pairs(points, queries, point_counts, query_counts, holds, max_neighbors, padded)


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
    def in_cube(rows: slice, centres: Tensor, cloud: Tensor) -> Tensor:
        reach = cloud.new_tensor(half_size).clamp(max=torch.finfo(cloud.dtype).max)
        x, y, z = ((cloud[:, axis] - centres[:, axis, None]).abs_().le(reach) for axis in range(3))
        return x & y & z

    return _pairs(points, queries, point_counts, query_counts, in_cube, max_neighbors, padded)


def _pairs(
    points: Tensor,
    queries: Tensor,
    point_counts: Tensor | None,
    query_counts: Tensor | None,
    holds: _Measure,
    max_neighbors: int | None,
    padded: bool,
) -> Tensor:
    parts = [points.new_empty(0, 2, dtype=torch.int64)]
    for rows, start, hits in _tables(points, queries, point_counts, query_counts, holds):
        kept = (
            hits
            if max_neighbors is None or max_neighbors < 0
            else hits & (hits.cumsum(dim=1) <= max_neighbors)
        )
        parts.append(kept.nonzero() + parts[0].new_tensor([rows.start, start]))
    pairs = torch.cat(parts).T.contiguous()
    if padded and max_neighbors is not None:
        return F.pad(pairs, (0, queries.shape[:-1].numel() * max_neighbors - pairs.shape[1]), value=-1)
    return pairs


def _distances(rows: slice, centres: Tensor, cloud: Tensor) -> Tensor:
    return squared_distances(centres, cloud)


def _in_ball(radius: float, min_radius: float, rows: slice, centres: Tensor, cloud: Tensor) -> Tensor:
    distances = squared_distances(centres, cloud)
    outer, inner = cloud.new_tensor([radius, min_radius]).square()
    return distances.lt(outer) & (distances.ge(inner) | distances.eq(0))


def _tables(
    points: Tensor,
    queries: Tensor,
    point_counts: Tensor | None,
    query_counts: Tensor | None,
    measure: _Measure,
) -> Iterator[tuple[slice, int, Tensor]]:
    """For some queries of one cloud at a time: their rows, the cloud's first row, and the measure."""
    dtype = arithmetic_dtype(points, queries)
    all_points, all_queries = (each.detach().flatten(0, -2).to(dtype) for each in (points, queries))
    start = first_query = 0
    for size, num_queries in zip(
        cloud_sizes(points, point_counts), cloud_sizes(queries, query_counts), strict=True
    ):
        step, end = _PAIRS_AT_ONCE // (size + 1) + 1, first_query + num_queries
        for first in range(first_query, end, step):
            rows = slice(first, min(first + step, end))
            yield rows, start, measure(rows, all_queries[rows], all_points[start : start + size])
        start, first_query = start + size, end


def _first_hits(
    points: Tensor,
    queries: Tensor,
    point_counts: Tensor | None,
    query_counts: Tensor | None,
    holds: _Measure,
    num_samples: int,
) -> Tensor:
    shape = *queries.shape[:-1], num_samples
    indices = points.new_full(shape, -1, dtype=torch.int64).flatten(0, -2)
    for rows, start, hits in _tables(points, queries, point_counts, query_counts, holds):
        query, point = hits.nonzero(as_tuple=True)
        place = torch.arange(len(query), device=query.device) - torch.searchsorted(
            query.contiguous(), query.contiguous()
        )
        is_kept = place < num_samples
        indices[rows][query[is_kept], place[is_kept]] = point[is_kept] + start * (points.ndim == 2)
    return indices.where(indices >= 0, indices[:, :1]).view(shape)
