"""Standard forms of the neighbour searches. They store a table of all pairs."""

import math
from collections.abc import Sequence

from onnxscript import opset18

from driveops.onnx._points import cloud_numbers
from driveops.onnx._value import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Size,
    Value,
    arange,
    as_value,
    fixed_size,
    size_list,
    total,
)

_NO_HIT = 2**31 - 1


def knn(
    points: Value, queries: Value, point_counts: Value | None, query_counts: Value | None, k: Size
) -> tuple[Value, Value]:
    distances = _squared(_offsets("knn", points, queries, point_counts, query_counts))
    nearest, indices = _smallest(distances.where(distances < math.inf, math.inf), points.rank, k, math.inf)
    return nearest, indices.where(nearest < math.inf, -1)


def ball_query(
    points: Value,
    queries: Value,
    point_counts: Value | None,
    query_counts: Value | None,
    radius: float,
    num_samples: Size,
    min_radius: float,
) -> Value:
    distances = _squared(_offsets("ball_query", points, queries, point_counts, query_counts))
    outer, inner = (_squared([as_value(each, distances.dtype)]) for each in (radius, min_radius))
    hits = (distances < outer) & ((distances >= inner) | (distances <= 0))
    return _first_hits(hits, points.rank, num_samples)


def cylinder_query(
    points: Value,
    queries: Value,
    point_counts: Value | None,
    query_counts: Value | None,
    rotations: Value,
    radius: float,
    height_range: Sequence[float],
    num_samples: Size,
) -> Value:
    offsets = _offsets("cylinder_query", points, queries, point_counts, query_counts)
    rows = rotations.to(offsets[0].dtype).unbind(3, axis=-2)
    height, *across = (
        total(offset * row.take([axis], axis=-1) for offset, row in zip(offsets, rows, strict=True))
        for axis in range(3)
    )
    is_near = _squared(across) < _squared([as_value(radius, height.dtype)])
    hits = is_near & (height > height_range[0]) & (height < height_range[1])
    return _first_hits(hits, points.rank, num_samples)


def _offsets(
    operator: str, points: Value, queries: Value, point_counts: Value | None, query_counts: Value | None
) -> list[Value]:
    """For each column `[B, M, N]` or `[M, N]`, from a query to a point. The first is NaN between clouds."""
    real = FLOAT64 if FLOAT64 in (points.dtype, queries.dtype) else FLOAT32
    num_columns = fixed_size(operator, "number of columns", points, points.rank - 1)
    ends, starts = points.to(real).unsqueeze(-3), queries.to(real).unsqueeze(-2)
    offsets = [ends.take(column, axis=-1) - starts.take(column, axis=-1) for column in range(num_columns)]
    if point_counts is not None and query_counts is not None:
        clouds, own = (
            cloud_numbers(point_counts, points.size(0)),
            cloud_numbers(query_counts, queries.size(0)),
        )
        offsets[0] = offsets[0].where(clouds.apply("Equal", own.unsqueeze(1)), math.nan)
    return offsets


def _squared(offsets: Sequence[Value]) -> Value:
    """Summed in the kernels' order, since indices follow from the rounding."""
    return total(offset * offset for offset in offsets)


def _smallest(table: Value, rank: int, count: Size, missing: float) -> tuple[Value, Value]:
    """Along the last axis, which may be shorter than `count`, and their places. The first of equals wins."""
    spare = as_value(missing, table.dtype).expand(*table.sizes(rank - 1), count)
    padded = table.apply("Concat", spare, axis=-1)
    values, places = opset18.TopK(padded.raw, size_list([count]).raw, largest=0)
    return Value(values, table.dtype), Value(places, INT64)


def _first_hits(hits: Value, rank: int, count: Size) -> Value:
    """Their places along the last axis. The first fills the remaining slots, or else -1."""
    keys = arange(hits.size(rank - 1)).to(INT32).where(hits, _NO_HIT)
    places, _ = _smallest(keys, rank, count, _NO_HIT)
    places = places.where(places < _NO_HIT, places.slice(0, 1, axis=rank - 1))
    return places.where(places < _NO_HIT, -1).to(INT64)
