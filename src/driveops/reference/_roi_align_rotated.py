import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops.reference._common.interpolation import interpolate_clamped
from driveops.reference._common.zeros import linked


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    num_channels = input.shape[1]
    bins_y, bins_x = repeated(output_size, 2)
    shift = 0.5 if aligned else 0
    images = input.unbind()
    output = linked(input.new_zeros(len(rois), num_channels, bins_y, bins_x), input)
    for index, (image, *box, angle) in enumerate(rois.tolist()):
        centre_x, centre_y, roi_width, roi_height = (value * spatial_scale for value in box)
        across = _offsets(roi_width if aligned else max(roi_width, 1), bins_x, sampling_ratio).to(input)
        down = _offsets(roi_height if aligned else max(roi_height, 1), bins_y, sampling_ratio).to(input)[
            :, None
        ]
        cos, sin = math.cos(angle), math.sin(-angle if clockwise else angle)
        x = (centre_x - shift + across * cos + down * sin).flatten()
        y = (centre_y - shift - across * sin + down * cos).flatten()
        samples = interpolate_clamped(images[int(image)], y, x)
        per_bin_y, per_bin_x = len(down) // bins_y, len(across) // bins_x
        by_bin = samples.view(bins_y, per_bin_y, bins_x, per_bin_x, num_channels)
        output[index] = by_bin.sum(dim=(1, 3)).permute(2, 0, 1) / max(per_bin_y * per_bin_x, 1)
    return output


def _offsets(side: float, num_bins: int, sampling_ratio: int) -> Tensor:
    """How far the samples along one side lie from the RoI's centre, in pixels."""
    count = num_bins * (sampling_ratio if sampling_ratio > 0 else max(math.ceil(side / num_bins), 0))
    return side * ((torch.arange(count, dtype=torch.float64) + 0.5) / count - 0.5)
