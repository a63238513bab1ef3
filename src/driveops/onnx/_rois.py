"""The standard form of rotated RoI align. It gathers rows, since GridSample has a grid for each image."""

import functools
import itertools
import operator
from collections.abc import Sequence

from driveops.onnx._value import INT64, Size, Value, arange, as_sizes, as_value


def roi_align_rotated(
    input: Value,
    rois: Value,
    output_size: Sequence[Size],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Value:
    if sampling_ratio <= 0:
        raise NotImplementedError(
            f"roi_align_rotated has no form in standard ONNX operators for sampling_ratio={sampling_ratio}, "
            "which gives each RoI its own number of samples. Choose one above 0, or export with "
            "driveops.onnx.translation_table(custom_nodes=True)"
        )
    real, (bins_y, bins_x) = input.real_dtype, as_sizes(output_size)
    batch_size, num_channels, height, width = input.sizes(4)
    rois = rois.to(real)
    image, *box, angle = rois.unsqueeze(2, 3, 4, 5).unbind(6, axis=1)  # each [R, 1, 1, 1, 1]
    is_valid = rois.is_finite().all(1).unsqueeze(2, 3, 4) & image.is_index(batch_size.to(real))

    centre_x, centre_y, *sides = (each * spatial_scale for each in box)
    roi_width, roi_height = (side if aligned else side.apply("Max", 1) for side in sides)
    across = roi_width * _fractions(bins_x, sampling_ratio, rois).unsqueeze(1)  # [R, 1, w, 1, samples]
    down = roi_height * _fractions(bins_y, sampling_ratio, rois).unsqueeze(1, 3)  # [R, h, 1, samples, 1]
    cos, sin = angle.apply("Cos"), (-angle if clockwise else angle).apply("Sin")
    shift = 0.5 if aligned else 0
    x = centre_x - shift + across * cos + down * sin
    y = centre_y - shift - across * sin + down * cos

    # A corner with a weight of 0 reads a last row of zeros, and so passes on no infinity.
    num_pixels = batch_size * height * width
    rows = input.to(real).permute(0, 2, 3, 1).reshape(num_pixels, num_channels)
    rows = rows.apply("Concat", as_value(0, real).expand(1, num_channels), axis=0)
    first_row = image.where(is_valid, 0).to(INT64) * height
    per_bin = rois.size(0), bins_y, bins_x
    sums = []
    for (row, weight_y), (column, weight_x) in itertools.product(_taps(y, height), _taps(x, width)):
        weights = weight_y * weight_x / sampling_ratio**2
        pixels = ((first_row + row) * width + column).where(is_valid & (weights > 0), num_pixels)
        corners = rows.take(pixels.reshape(*per_bin, sampling_ratio**2))
        sums.append(weights.reshape(*per_bin, 1, sampling_ratio**2).apply("MatMul", corners))
    crops = functools.reduce(operator.add, sums).where(is_valid, float("nan"))
    return crops.reshape(*per_bin, num_channels).permute(0, 3, 1, 2).to(input.dtype)


def _fractions(num_bins: Value, sampling_ratio: int, like: Value) -> Value:
    """`[bins, samples]`: how far each sample lies from the centre, as a fraction of the side."""
    count = num_bins * sampling_ratio
    return ((arange(count).to(like.dtype) + 0.5) / count.to(like.dtype) - 0.5).reshape(
        num_bins, sampling_ratio
    )


def _taps(position: Value, size: Value) -> list[tuple[Value, Value]]:
    """The two pixels along one axis, with their weights. The map's edges reach one pixel further."""
    inside = (position >= -1) & (position <= size.to(position.dtype)) & (size > 0)
    clamped = position.where(inside, 0).apply("Min", (size - 1).to(position.dtype)).apply("Max", 0)
    lower = clamped.to(INT64)
    fraction = clamped - lower.to(position.dtype)
    return [(lower, (1 - fraction).where(inside, 0)), (lower + 1, fraction)]
