"""Standard forms of the operators that scatter into a grid.

Shapes do not follow the data: what is dropped goes to one more cell, which is then cut off.
"""

import math
from collections.abc import Sequence

from onnxscript import ir

from driveops.onnx._rows import Rows
from driveops.onnx._value import FLOAT32, INT32, INT64, Size, Value, arange, as_sizes, as_value, product

BAD_CAMERA = 1 - 2**31  # the cell of `frustum_cells` on CUDA where a matrix is refused


def anchor_response_flags(
    boxes: Value, featmap_size: Sequence[Size], stride: Sequence[Size], num_base_anchors: Size
) -> Value:
    height, width, *steps = as_sizes([*featmap_size, *stride])
    real = boxes.real_dtype
    corners = boxes.to(real).unbind(4, axis=1)
    column, row = (((corners[axis] + corners[axis + 2]) / 2 / steps[axis].to(real)) for axis in (0, 1))
    inside = column.is_index(width.to(real)) & row.is_index(height.to(real))
    column, row = (position.where(inside, 0).to(INT64) for position in (column, row))
    cells = (row * width + column).where(inside, height * width)
    counts = scatter_rows(inside.to(FLOAT32).unsqueeze(1), cells, height * width)
    flags = (counts > 0).expand(height * width, num_base_anchors)
    # The cast comes last: TensorRT has uint8 only in a graph's inputs and results.
    return flags.reshape(height * width * as_sizes([num_base_anchors])[0]).to(ir.DataType.UINT8)


def bev_pool(feats: Value, coords: Value, grid_size: Sequence[Size]) -> Value:
    batch_size, depth, height, width = sizes = as_sizes(grid_size)
    h, w, d, b = coords.to(INT64).unbind(4, axis=1)
    inside = b.is_index(batch_size) & d.is_index(depth) & h.is_index(height) & w.is_index(width)
    cells = (((b * depth + d) * height + h) * width + w).where(inside, product(sizes))
    return _as_grid(feats.to(feats.real_dtype), cells, sizes).to(feats.dtype)


def bev_pool_weighted(
    feats: Value,
    depth: Value,
    feat_index: Value,
    depth_index: Value,
    cell_index: Value,
    grid_size: Sequence[Size],
    checks_cells: bool = False,
) -> Value:
    sizes, cells = as_sizes(grid_size), cell_index.to(INT64)
    rows = Rows(feats, missing=math.nan)[feat_index]
    factors = Rows(depth.to(feats.real_dtype).unsqueeze(1), missing=math.nan)[depth_index]
    fits = cells < product(sizes)
    factors = factors.where(fits.unsqueeze(1), math.nan)
    cells = cells.where(fits, 0 if checks_cells else product(sizes)).where(cells >= 0, product(sizes))
    return _as_grid(rows * factors, cells, sizes).to(feats.dtype)


def frustum_pool(
    feats: Value, depth: Value, cells: Value, grid_size: Sequence[Size], checks_cells: bool = False
) -> Value:
    batch_size, *frustums = depth.sizes(5)
    num_channels, num_cells = feats.size(2), product(as_sizes(grid_size))
    cells = cells.to(INT64)
    is_bad = cells.apply("Equal", BAD_CAMERA, dtype=ir.DataType.BOOL)
    if checks_cells:
        is_bad = is_bad | (cells >= num_cells)
    cells = as_value(0, INT64).where(is_bad, cells.where(cells.is_index(num_cells), num_cells))
    factors = as_value(math.nan, feats.real_dtype).where(is_bad, depth.to(feats.real_dtype))

    maps = feats.to(feats.real_dtype).permute(0, 2, 1, 3, 4).unsqueeze(3)  # [B, C, N, 1, H, W]
    num_points = product(frustums)
    terms = (maps * factors.unsqueeze(1)).reshape(batch_size, num_channels, num_points)
    targets = cells.reshape(cells.size(0), 1, num_points).expand(batch_size, num_channels, num_points)
    grid = _scatter((batch_size, num_channels, num_cells + 1), targets, terms, axis=2)
    return grid.slice(0, num_cells, axis=2).reshape(batch_size, num_channels, *grid_size).to(feats.dtype)


def scatter_pillars(features: Value, coords: Value, grid_size: Sequence[Size], channels_last: bool) -> Value:
    """A gather, since a scatter leaves open which row of a cell wins. ONNX has no memory formats."""
    batch_size, height, width = sizes = as_sizes(grid_size)
    b, _, y, x = coords.to(INT64).unbind(4, axis=1)
    inside = b.is_index(batch_size) & y.is_index(height) & x.is_index(width)
    cells = ((b * height + y) * width + x).where(inside, product(sizes))
    # Each cell's last row, counted from 1. An empty cell takes a row of zeros in front of those.
    numbers = (arange(features.size(0)) + 1).to(INT32)
    winners = as_value(0, INT32).expand(product(sizes) + 1)
    winners = winners.apply("ScatterElements", cells, numbers, axis=0, reduction="max")
    zeros = as_value(0, features.real_dtype).expand(1, features.size(1))
    rows = zeros.apply("Concat", features.to(features.real_dtype), axis=0)
    canvas = rows.take(winners.slice(0, product(sizes))).reshape(*sizes, features.size(1))
    return canvas.permute(0, 3, 1, 2).to(features.dtype)


def _as_grid(rows: Value, cells: Value, grid_size: Sequence[Value]) -> Value:
    sums = scatter_rows(rows, cells, product(grid_size))
    return sums.reshape(*grid_size, rows.size(1)).permute(0, 4, 1, 2, 3)


def scatter_rows(rows: Value, cells: Value, num_cells: Value, reduction: str = "add") -> Value:
    """`[num_cells, C]` from `rows` `[N, C]`, and `cells` `[N]` of at most `num_cells`."""
    targets = cells.reshape(rows.size(0), 1).expand(*rows.sizes(2))
    return _scatter((num_cells + 1, rows.size(1)), targets, rows, 0, reduction).slice(0, num_cells)


def _scatter(sizes: Sequence[Size], targets: Value, terms: Value, axis: int, reduction: str = "add") -> Value:
    # Not ScatterND, though it needs fewer indices: ONNX Runtime's threads race there when an index repeats.
    start = as_value(0 if reduction == "add" else -math.inf, terms.dtype).expand(*sizes)
    return start.apply("ScatterElements", targets, terms, axis=axis, reduction=reduction)
