"""Standard forms on GridSample and DeformConv.

ONNX does not say what those make of NaN or of a huge position, so neither reaches them.
"""

from collections.abc import Callable, Sequence

from onnxscript import opset19, opset20

from driveops.onnx._value import (
    INT64,
    Value,
    arange,
    as_value,
    fixed_size,
    no_form,
    opset_version,
    require_opset,
    size_list,
    total,
)

_OFF_THE_MAP = -4  # in GridSample's coordinates, for a map of any size
_PADDINGS = "zeros", "border", "reflection"


def _sampling_mode(mode: int) -> str | None:
    """GridSample's word for torch's number. None leaves the attribute out, which means linear everywhere.

    Opset 20 renamed "bilinear" to "linear", and TensorRT takes a word that it does not know for "nearest".
    """
    return (None, "nearest", "cubic" if opset_version() >= 20 else "bicubic")[mode]


def grid_sampler(
    grid_sample_3d: Callable[..., Value],
    input: Value,
    grid: Value,
    mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Value:
    """torch's own `grid_sample`, whose stock translation writes "linear". Volumes take our translation."""
    if input.rank == 5:
        return grid_sample_3d(input, grid, mode, padding_mode, align_corners)
    return input.apply(
        opset20.GridSample if opset_version() >= 20 else "GridSample",
        grid,
        mode=_sampling_mode(mode),
        padding_mode=_PADDINGS[padding_mode],
        align_corners=int(align_corners),
    )


def deform_conv2d(
    input: Value,
    offset: Value,
    weight: Value,
    bias: Value | None,
    mask: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Value:
    require_opset("deform_conv2d", 19)
    if any(isinstance(size, Value) for size in (*stride, *padding, *dilation)):
        raise no_form("deform_conv2d", "a dynamic stride, padding or dilation")
    num_channels, num_offsets = (
        fixed_size("deform_conv2d", "number of channels", tensor, 1) for tensor in (input, offset)
    )
    group_channels, *kernel = (fixed_size("deform_conv2d", "weight", weight, axis) for axis in (1, 2, 3))
    real = input.real_dtype
    far = 2.0**25  # pixels: more than any map has a side
    offset = offset.to(real)
    offset = offset.where(offset.apply("Abs") < far, -far)
    bias, mask = (None if tensor is None else tensor.to(real) for tensor in (bias, mask))
    if bias is None and mask is not None:  # TensorRT refuses a gap among the inputs
        bias = as_value(0, real).expand(weight.size(0))

    # TensorRT reads these pairs as x, y. So the node gets one number for both axes, and the offsets the rest.
    step, border, spacing = min(stride), max(padding), min(dilation)
    axes_differ = any(first != second for first, second in (stride, padding, dilation))
    sides = offset.sizes(4)[2:]
    if axes_differ:
        surplus = []  # of the node's outputs, which are cut off again
        for axis, side in enumerate(sides):
            rest = stride[axis] - step, border - padding[axis], dilation[axis] - spacing
            offset = _moved_along(axis, offset, side, kernel, num_offsets, *rest)
            span = input.size(2 + axis) + (2 * border - spacing * (kernel[axis] - 1) - 1)
            surplus.append(span / step + 1 - side)
        pads = size_list([0, 0, 0, 0, 0, 0, *surplus])
        offset, mask = offset.apply("Pad", pads), mask and mask.apply("Pad", pads)
    output = input.to(real).apply(
        opset19.DeformConv,
        weight.to(real),
        offset,
        bias,
        mask,
        kernel_shape=kernel,
        strides=[step] * 2,
        pads=[border] * 4,
        dilations=[spacing] * 2,
        group=num_channels // group_channels,
        offset_group=num_offsets // (2 * kernel[0] * kernel[1]),
    )
    if axes_differ:
        output = output.slice(0, sides[0], axis=2).slice(0, sides[1], axis=3)
    return output.to(input.dtype)


def _moved_along(
    axis: int,
    offset: Value,
    side: Value,
    kernel: Sequence[int],
    count: int,
    step: int,
    shift: int,
    spacing: int,
) -> Value:
    """Moves each sample along y or x: by `shift`, by `step` for each output and by `spacing` for each tap."""
    taps = [divmod(channel // 2 % (kernel[0] * kernel[1]), kernel[1])[axis] for channel in range(count)]
    by_tap = as_value([shift + tap * spacing for tap in taps], offset.dtype).unsqueeze(1, 2)
    by_output = (arange(side).to(offset.dtype) * step).unsqueeze(1 - axis)
    is_along = as_value([int(channel % 2 == axis) for channel in range(count)], offset.dtype).unsqueeze(1, 2)
    return offset + (by_tap + by_output) * is_along


def deformable_attention(
    value: Value, spatial_shapes: Value, level_start_index: Value, sampling_locations: Value, weights: Value
) -> Value:
    num_levels = fixed_size("deformable_attention", "number of levels", spatial_shapes, 0)
    batch_size, num_pixels, num_heads, num_channels = value.sizes(4)
    real, num_maps = value.real_dtype, batch_size * num_heads
    per_map = num_maps, weights.size(1), weights.size(4)  # queries and points
    maps = value.to(real).permute(0, 2, 3, 1).reshape(num_maps, num_channels, num_pixels)
    locations, weights = sampling_locations.to(real).permute(3, 0, 2, 1, 4, 5), weights.to(real)
    terms = []
    for level in range(num_levels):
        shape, points = spatial_shapes.take(level), locations.take(level).reshape(*per_map, 2)
        sides = shape.take([1, 0]).to(real)
        pixels = points * sides - 0.5
        on_map = ((pixels > -1) & (pixels < sides)).all(3)
        samples = _sample_level(maps, shape, level_start_index.take(level), points, on_map)
        factors = weights.take(level, axis=3).permute(0, 2, 1, 3).reshape(*per_map, 1).where(on_map, 0)
        terms.append((samples * factors.reshape(num_maps, 1, *per_map[1:])).sum(3))
    output = total(terms).reshape(batch_size, num_heads * num_channels, per_map[1])
    return output.permute(0, 2, 1).to(value.dtype)


def deformable_aggregation(
    features: Value,
    spatial_shapes: Value,
    level_start_index: Value,
    sampling_locations: Value,
    weights: Value,
) -> Value:
    num_cameras, num_levels = (
        fixed_size("deformable_aggregation", "number of cameras or levels", spatial_shapes, axis)
        for axis in (0, 1)
    )
    batch_size, num_anchors, num_points = weights.sizes(3)
    real, num_channels, num_groups = features.real_dtype, features.size(2), weights.size(5)
    by_group = batch_size, num_groups, num_channels / num_groups.apply("Max", 1), num_anchors, num_points
    maps, locations = features.to(real).permute(0, 2, 1), sampling_locations.to(real)
    in_view = ((locations > 0) & (locations < 1)).all(4)
    factors = weights.to(real).where(in_view.unsqueeze(5), 0).permute(3, 4, 0, 5, 1, 2).unsqueeze(4)
    terms = []
    for camera in range(num_cameras):
        view = locations.take(camera, axis=3), in_view.take(camera, axis=3)
        shapes, starts, own = (table.take(camera) for table in (spatial_shapes, level_start_index, factors))
        for level in range(num_levels):
            samples = _sample_level(maps, shapes.take(level), starts.take(level), *view)
            terms.append((samples.reshape(*by_group) * own.take(level)).sum(4))
    output = total(terms).reshape(batch_size, num_channels, num_anchors)
    return output.permute(0, 2, 1).to(features.dtype)


def _sample_level(maps: Value, shape: Value, start: Value, locations: Value, counts: Value) -> Value:
    """`[B, C, Q, P]` from packed `maps` `[B, C, S]`, at `locations` `[B, Q, P, 2]`; 0 unless one `counts`.

    A level that does not lie within the maps is too short for its shape, which the runtime refuses.
    """
    height, width = shape.to(INT64).unbind(2)
    start = start.to(INT64)
    start = start.where(start >= 0, maps.size(2))
    level = maps.slice(start, start + height * width, axis=2).reshape(*maps.sizes(2), height, width)
    return level.apply("GridSample", (locations * 2 - 1).where(counts, _OFF_THE_MAP), mode=_sampling_mode(0))
