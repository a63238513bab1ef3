"""Standard forms of the samplers that GridSample cannot express, or not for TensorRT."""

import math

from driveops.onnx._rows import Rows, corners
from driveops.onnx._value import FLOAT64, INT64, Value, arange, product, total

_ZEROS, _BORDER, _REFLECTION = range(3)


def grid_sample_3d(input: Value, grid: Value, mode: int, padding_mode: int, align_corners: bool) -> Value:
    batch_size, num_channels, *sizes = input.sizes(5)
    grid = grid.to(input.real_dtype)
    counts = (grid.apply("Abs") >= 0 if padding_mode == _BORDER else grid.is_finite()).all(4)
    grid = grid.where(counts, 0)
    if padding_mode == _REFLECTION:
        folded = (grid.apply("Mod", 4, fmod=1) + 1).apply("Abs")  # from 0 to 5, with a period of 4
        folded = folded.where(folded < 4, folded - 4)
        grid = folded.where(folded <= 2, 4 - folded) - 1
    elif padding_mode == _BORDER:
        grid = grid.clamp(-1, 1)
    sides = input.shape.take([4, 3, 2]).to(grid.dtype)
    positions = (grid + 1) / 2 * (sides - 1) if align_corners else ((grid + 1) * sides - 1) / 2
    if padding_mode != _ZEROS:
        positions = positions.clamp(0, sides - 1)
    positions = (positions.apply("Round") if mode else positions).where(counts, -2)

    starts = (arange(batch_size) * product(sizes)).unsqueeze(1, 2, 3)
    voxels = input.permute(0, 2, 3, 4, 1).reshape(batch_size * product(sizes), num_channels)
    samples = corners(starts, positions.unbind(3, axis=4)[::-1], sizes, linear=not mode).blend(voxels)
    return samples.reshape(*grid.sizes(4), num_channels).permute(0, 4, 1, 2, 3).to(input.dtype)


def multi_view_sample(*arguments: Value) -> Value:
    *maps, locations, weights = (each for each in arguments if each is not None)
    real, (batch_size, num_views) = maps[0].real_dtype, maps[0].sizes(2)
    x, y, z = locations.to(real).unbind(3, axis=3)
    view = _rounded_product(z, (num_views - 1).to(real))
    is_seen = view.is_index(num_views.to(real))
    x, images = x.where(is_seen, math.nan), (arange(batch_size) * num_views).unsqueeze(1, 2)
    images = images + view.where(is_seen, 0).to(INT64)
    terms = []
    for level, feature_map in enumerate(maps):
        *sizes, num_channels = feature_map.sizes(5)[2:]
        positions = [each * (size - 1).to(real) for each, size in zip((y, x), sizes, strict=True)]
        around = corners(images * product(sizes), positions, sizes)
        pixels = feature_map.reshape(batch_size * num_views * product(sizes), num_channels)
        terms.append(around.times(weights.to(real).take(level, axis=3).reshape(-1)).blend(pixels))
    return total(terms).reshape(*weights.sizes(3), num_channels).to(maps[0].dtype)


def _rounded_product(fraction: Value, count: Value) -> Value:
    """Halves go away from 0. The kernel multiplies in float64; in two parts, float32 is as exact."""
    coarse = fraction if fraction.dtype == FLOAT64 else (fraction * 4096).apply("Floor") / 4096
    rounded = (fraction * count + 0.5).apply("Floor")
    excess = coarse * count - (rounded - 0.5) + (fraction - coarse) * count
    return rounded.where((excess > 0) | ((excess >= 0) & (fraction > 0)), rounded - 1)


class _Levels:
    """Maps packed in `[B, S, M, D]`. `sizes` and `starts` broadcast to the samples, `[B, Q, M, L, P]`."""

    def __init__(self, value: Value, spatial_shapes: Value, level_start_index: Value) -> None:
        self._value, self._first = value, level_start_index.to(INT64).unsqueeze(1)
        height, width = spatial_shapes.to(INT64).unsqueeze(2).unbind(2, axis=1)
        fits = (height >= 0) & (width >= 0) & (self._first >= 0)
        self._fit = (fits & (self._first + height * width <= value.size(1))).to(INT64).sum(0) >= height.size(
            0
        )
        self.sizes = height, width

    def starts(self, table: Value) -> Value:
        """Of each map in `rows(table)`. The heads may share one."""
        batch_size, num_pixels, num_heads = table.sizes(3)
        maps = arange(batch_size * num_heads).reshape(batch_size, 1, num_heads, 1, 1)
        return maps * num_pixels + self._first

    @staticmethod
    def rows(table: Value) -> Value:
        return table.permute(0, 2, 1, 3).reshape(product(table.sizes(3)), table.size(3))

    def attended(self, terms: Value, weights: Value) -> Value:
        """Sums a row for each sample. All is NaN if a map does not lie within the value."""
        batch_size, num_queries, num_heads, num_levels, num_points = weights.sizes(5)
        num_channels = self._value.size(3)
        sums = terms.reshape(batch_size * num_queries * num_heads, num_levels * num_points, num_channels).sum(
            1
        )
        sums = sums.reshape(batch_size, num_queries, num_heads * num_channels)
        return sums.where(self._fit, math.nan).to(self._value.dtype)


def geometric_kernel_attention(
    value: Value, spatial_shapes: Value, level_start_index: Value, sampling_locations: Value, weights: Value
) -> Value:
    levels = _Levels(value, spatial_shapes, level_start_index)
    (height, width), (x, y) = levels.sizes, sampling_locations.to(INT64).unbind(2, axis=5)
    pixels = levels.starts(value) + y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
    samples = Rows(levels.rows(value))[pixels.where(height * width > 0, -1)]
    return levels.attended(samples * weights.to(samples.dtype).unsqueeze(5), weights)


def depth_weighted_attention(
    value: Value,
    depth: Value,
    spatial_shapes: Value,
    level_start_index: Value,
    sampling_locations: Value,
    weights: Value,
) -> Value:
    levels, real = _Levels(value, spatial_shapes, level_start_index), value.real_dtype
    x, y, z = sampling_locations.to(real).unbind(3, axis=5)
    sizes, num_bins = levels.sizes, depth.size(3)
    y, x, z = (each * size.to(real) - 0.5 for each, size in zip((y, x, z), (*sizes, num_bins), strict=True))
    x = x.where((z > -1) & (z < num_bins.to(real)), -2)
    around, in_depth = (corners(levels.starts(table), (y, x), sizes) for table in (value, depth))
    bins = corners(in_depth.pixels * num_bins, [z.reshape(-1)], [num_bins])  # negative for a pixel of -1
    scores = bins.blend(levels.rows(depth).to(real).reshape(-1).unsqueeze(1)).reshape(*around.pixels.sizes(2))
    terms = around.times(scores * weights.to(real).reshape(-1)).blend(levels.rows(value))
    return levels.attended(terms, weights)
