"""Standard forms of the operators that gather or reduce the rows of point clouds.

They leave out counts and the winners of maxima, which only backward passes read.
"""

import math
from collections.abc import Sequence

import numpy as np

from driveops.onnx._pooling import scatter_rows
from driveops.onnx._rows import Rows
from driveops.onnx._value import FLOAT32, INT32, INT64, Size, Value, arange, as_sizes, as_value, product

_MAX, _MEAN, _SUM, _MIN = range(4)


def group_points(features: Value, indices: Value) -> Value:
    return _grouped(features, indices).to(features.dtype)


def interpolate_points(features: Value, indices: Value, weights: Value) -> Value:
    factors = weights.to(features.real_dtype).where(indices >= 0, 0).unsqueeze(-1)
    return (_grouped(features, indices) * factors).sum(indices.rank - 1).to(features.dtype)


def _grouped(features: Value, indices: Value) -> Value:
    *clouds, num_channels = features.sizes(features.rank)
    rows = own = indices.to(INT64)
    if features.rank == 3:
        rows = own + (arange(clouds[0]) * clouds[1]).unsqueeze(*range(1, indices.rank))
    rows = rows.where(own >= 0, -1).where((own >= -1) & (own < clouds[-1]), product(clouds))
    return Rows(features.reshape(product(clouds), num_channels))[rows]


def anchor_residuals(anchors: Value, boxes: Value, matches: Value, from_bottom: bool) -> Value:
    real = anchors.real_dtype
    start, end = anchors.to(real), _grouped(boxes, matches).to(real)
    steps, sides = end - start, start.slice(3, 6, axis=1)
    length, width, height = (sides.take([axis], axis=1) for axis in range(3))
    rise = steps.take([2], axis=2) + steps.take([5], axis=2) / 2 if from_bottom else steps.take([2], axis=2)
    residuals = (steps.slice(0, 2, axis=2) / (length * length + width * width).apply("Sqrt")).apply(
        "Concat",
        rise / height,
        (end.slice(3, 6, axis=2) / sides).apply("Log"),
        steps.slice(6, anchors.size(1), axis=2),
        axis=2,
    )
    return residuals.where((matches >= 0).unsqueeze(2), 0).to(anchors.dtype)


def cloud_numbers(counts: Value, num_rows: Value) -> Value:
    """`[num_rows]`, for stacked clouds."""
    clouds = arange(counts.size(0))
    ends = counts.to(INT64).where(clouds <= clouds.unsqueeze(1), 0).sum(1)  # TensorRT's CumSum is for reals
    return (arange(num_rows).unsqueeze(1) >= ends).to(INT64).sum(1)


def voxel_coords(
    points: Value, point_counts: Value | None, voxel_size: Sequence[float], point_range: Sequence[float]
) -> Value:
    size, low, high = np.array([*voxel_size, *point_range], np.float32).reshape(3, 3)[:, ::-1]
    num_cells = np.floor((high - low) / size + np.float32(0.5))
    cells = ((points.take([2, 1, 0], axis=-1).to(points.real_dtype) - low.tolist()) / size.tolist()).apply(
        "Floor"
    )
    inside = cells.is_index(num_cells.tolist()).all(points.rank - 1)
    if points.rank == 3:
        clouds = arange(points.size(0)).unsqueeze(1)
    else:
        clouds = as_value(0, INT64) if point_counts is None else cloud_numbers(point_counts, points.size(0))
    clouds = clouds.unsqueeze(-1).to(INT32).where(inside, -1)
    return clouds.apply("Concat", cells.where(inside, -1).to(INT32), axis=-1)


def voxel_reduce(features: Value, indices: Value, num_voxels: Size, mode: int) -> tuple[Value]:
    voxels = indices.to(INT64).reshape(-1)
    rows = features.to(features.real_dtype).reshape(voxels.size(0), features.size(features.rank - 1))
    return (_reduced(rows, voxels, *as_sizes([num_voxels]), mode=mode).to(features.dtype),)


def segment_reduce(features: Value, offsets: Value, mode: int, needs_argmax: bool) -> tuple[Value]:
    bounds, num_rows, num_segments = offsets.to(INT64), features.size(0), offsets.size(0) - 1
    # TensorRT's CumSum is for reals, and float32 counts up to 2^24.
    beginnings = _counts(bounds.clamp(0, num_rows), num_rows).to(FLOAT32)
    segments = beginnings.apply("CumSum", as_value(0, INT64)).to(INT64).reshape(-1) - 1
    padded = as_value([0], INT64).apply("Concat", bounds, num_rows.reshape(1), axis=0)
    is_valid = (padded.slice(0, -1) <= padded.slice(1, num_segments + 3)).all(0) & (num_segments < 2**24)
    rows = features.to(features.real_dtype)
    if mode == _MIN:
        reduced = 0 - _reduced(-rows, segments, num_segments, mode=_MAX)
    else:
        reduced = _reduced(rows, segments, num_segments, mode=mode)
    return (reduced.where(is_valid, math.nan).to(features.dtype),)


def _reduced(rows: Value, groups: Value, num_groups: Value, *, mode: int) -> Value:
    groups = groups.where(groups.is_index(num_groups), num_groups)
    if mode == _MAX:  # ONNX does not say what a maximum makes of NaN, so a sum carries it
        is_nan = rows.is_nan()
        maxima = scatter_rows(rows.where(~is_nan, 0), groups, num_groups, "max")
        return maxima.where(_counts(groups, num_groups) > 0, 0) + scatter_rows(
            rows.where(is_nan, 0), groups, num_groups
        )
    sums = scatter_rows(rows, groups, num_groups)
    return sums if mode == _SUM else sums / _counts(groups, num_groups).apply("Max", 1).to(sums.dtype)


def _counts(groups: Value, num_groups: Value) -> Value:
    """`[num_groups, 1]`."""
    return scatter_rows(as_value(1, INT32).expand(groups.size(0), 1), groups, num_groups)
