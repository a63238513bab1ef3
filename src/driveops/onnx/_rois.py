"""Standard forms of the operators that crop feature maps.

They leave out the winners of maxima, which only backward passes read.
"""

import math
from collections.abc import Sequence

from driveops._arguments import REDUCTIONS
from driveops.onnx._rows import Corners, Rows, corners
from driveops.onnx._value import INT64, Size, Value, arange, as_sizes, no_form, size_list, total

# Pixels by which a RoI may be longer than the map. RoiAlign stores each sample, also those off the map.
_MAX_OVERHANG = 4096


def roi_align(
    input: Value,
    rois: Value,
    output_size: Sequence[Size],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: int,
) -> tuple[Value]:
    rois = rois.to(input.real_dtype)
    image, is_valid = _images(input, rois)
    boxes = (rois.where(is_valid, 0).slice(1, 5, axis=1) * spatial_scale).clamp(-1e30, 1e30)
    is_max = REDUCTIONS[mode] == "max"
    crop = _largest_samples if is_max else _mean_samples
    crops = crop(input, image, boxes, output_size, sampling_ratio, aligned)
    return (crops.where(is_valid.unsqueeze(2, 3), math.nan).to(input.dtype),)


def _mean_samples(
    input: Value, image: Value, boxes: Value, output_size: Sequence[Size], sampling_ratio: int, aligned: bool
) -> Value:
    if any(isinstance(size, Value) for size in output_size):
        raise no_form("roi_align", "a dynamic output_size")
    sides = boxes.slice(2, 4, axis=1) - boxes.slice(0, 2, axis=1)
    sizes = input.shape
    fits = (sides <= (sizes.take([3, 2]) + _MAX_OVERHANG).to(sides.dtype)).all(1)
    has_samples = (sides > 0).all(1) if aligned else fits
    # RoiAlign takes no size of 0, nor a negative number of samples.
    pads = size_list([0] * 4).apply("Concat", (sizes < 1).to(INT64), axis=0)
    padded = input.to(boxes.dtype).apply("Pad", pads)
    crops = padded.apply(
        "RoiAlign",
        boxes if sampling_ratio > 0 else boxes.where(fits & has_samples, 0),
        image.reshape(-1),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=output_size[0],
        output_width=output_size[1],
        sampling_ratio=max(sampling_ratio, 0),
    ).slice(0, input.size(1), axis=1)
    if sampling_ratio > 0:
        return crops
    return crops.where(has_samples.unsqueeze(2, 3), 0).where(fits.unsqueeze(2, 3), math.nan)


def _largest_samples(
    input: Value, image: Value, boxes: Value, output_size: Sequence[Size], sampling_ratio: int, aligned: bool
) -> Value:
    """RoiAlign's own maximum is that of the weighted corners, not of the samples."""
    _require_fixed_ratio('roi_align with mode="max"', sampling_ratio)
    bins_y, bins_x = as_sizes(output_size)
    x1, y1, x2, y2 = boxes.unsqueeze(2, 3, 4, 5).unbind(4, axis=1)
    width, height = (side if aligned else side.apply("Max", 1) for side in (x2 - x1, y2 - y1))
    shift = 0.5 if aligned else 0
    x = x1 - shift + width * _fractions(bins_x, sampling_ratio, boxes).unsqueeze(1)
    y = y1 - shift + height * _fractions(bins_y, sampling_ratio, boxes).unsqueeze(1, 3)
    samples = _corners(input, image.unsqueeze(2, 3, 4), y, x).blend(_pixels(input))
    by_bin = samples.reshape(boxes.size(0), bins_y, bins_x, sampling_ratio**2, input.size(1))
    return by_bin.amax(3).permute(0, 3, 1, 2)


def roi_align_rotated(
    input: Value,
    rois: Value,
    output_size: Sequence[Size],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Value:
    _require_fixed_ratio("roi_align_rotated", sampling_ratio)
    rois, (bins_y, bins_x) = rois.to(input.real_dtype), as_sizes(output_size)
    image, is_valid = (each.unsqueeze(2, 3, 4) for each in _images(input, rois))
    _, *box, angle = rois.unsqueeze(2, 3, 4, 5).unbind(6, axis=1)  # each [R, 1, 1, 1, 1]

    centre_x, centre_y, *sides = (each * spatial_scale for each in box)
    roi_width, roi_height = (side if aligned else side.apply("Max", 1) for side in sides)
    # [R, 1, w, 1, samples] and [R, h, 1, samples, 1]
    across = roi_width * (_fractions(bins_x, sampling_ratio, rois) - 0.5).unsqueeze(1)
    down = roi_height * (_fractions(bins_y, sampling_ratio, rois) - 0.5).unsqueeze(1, 3)
    cos, sin = angle.apply("Cos"), (-angle if clockwise else angle).apply("Sin")
    shift = 0.5 if aligned else 0
    x = centre_x - shift + across * cos + down * sin
    y = centre_y - shift - across * sin + down * cos

    pixels, weights, _ = _corners(input, image, y, x)
    per_bin, count = (rois.size(0), bins_y, bins_x), sampling_ratio**2
    rows = Rows(_pixels(input)).each(pixels.reshape(4, *per_bin, count), 4)
    shares = (weights / count).reshape(4, *per_bin, 1, count).unbind(4)
    crops = total(share.apply("MatMul", row) for share, row in zip(shares, rows, strict=True))
    crops = crops.where(is_valid, math.nan).reshape(*per_bin, input.size(1))
    return crops.permute(0, 3, 1, 2).to(input.dtype)


def border_align(input: Value, boxes: Value, pool_size: Size) -> tuple[Value]:
    batch_size, num_channels, height, width = input.sizes(4)
    maps = input.reshape(batch_size * 4, num_channels / 4, height, width)
    boxes, [num_steps] = boxes.to(input.real_dtype).unsqueeze(3), as_sizes([pool_size])
    steps, last = arange(num_steps + 1).to(boxes.dtype), num_steps.to(boxes.dtype)

    def along(starts: list[int], ends: list[int]) -> Value:
        """`[B, K, 4, samples]`, between these columns for the top, left, bottom and right edges."""
        start, end = boxes.take(starts, axis=2), boxes.take(ends, axis=2)
        step = (end - start) / last
        # From the nearer corner, so that rounding takes no corner on the map's border past it.
        return (start + steps * step).where(steps * 2 < last, end - (last - steps) * step)

    y, x = along([1, 1, 3, 3], [1, 3, 3, 1]), along([0, 0, 2, 2], [2, 0, 0, 2])
    samples = _corners(maps, arange(batch_size * 4).reshape(batch_size, 1, 4, 1), y, x).blend(_pixels(maps))
    return (samples.reshape(*x.sizes(4), maps.size(1)).amax(3).permute(0, 3, 1, 2).to(input.dtype),)


def _require_fixed_ratio(operator: str, sampling_ratio: int) -> None:
    if sampling_ratio <= 0:
        what = f"sampling_ratio={sampling_ratio}, which gives each RoI its own number of samples"
        raise no_form(operator, what)


def _images(input: Value, rois: Value) -> tuple[Value, Value]:
    """Each RoI's image, or 0, and whether it has one and is finite. Both are `[R, 1]`."""
    image = rois.take([0], axis=1)
    is_valid = rois.is_finite().all(1) & image.is_index(input.size(0).to(rois.dtype))
    return image.where(is_valid, 0).to(INT64), is_valid


def _fractions(num_bins: Value, sampling_ratio: int, like: Value) -> Value:
    """`[bins, samples]`: where each sample lies, as a fraction of the side."""
    count = num_bins * sampling_ratio
    return ((arange(count).to(like.dtype) + 0.5) / count.to(like.dtype)).reshape(num_bins, sampling_ratio)


def _pixels(input: Value) -> Value:
    batch_size, num_channels, height, width = input.sizes(4)
    return input.permute(0, 2, 3, 1).reshape(batch_size * height * width, num_channels)


def _corners(input: Value, image: Value, y: Value, x: Value) -> Corners:
    """Among `_pixels(input)`. The map's edges reach one pixel further."""
    height, width = sizes = input.sizes(4)[2:]
    positions = [
        position.clamp(0, size - 1).where((position >= -1) & (position <= size), -2)
        for position, size in ((y, height.to(y.dtype)), (x, width.to(x.dtype)))
    ]
    return corners(image * height * width, positions, sizes)
