import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import REDUCTIONS, choice, repeated
from driveops.reference._common.interpolation import interpolate_clamped, largest_samples
from driveops.reference._common.zeros import linked


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    *,
    aligned: bool = True,
    mode: str = "mean",
) -> Tensor:
    def positions(first: float, last: float, num_bins: int) -> Tensor:
        """`[bins, samples]` along one side, in pixels."""
        side = (last - first) * spatial_scale if aligned else max((last - first) * spatial_scale, 1)
        per_bin = sampling_ratio if sampling_ratio > 0 else max(math.ceil(side / num_bins), 0)
        shares = (torch.arange(num_bins * per_bin, dtype=torch.float64) + 0.5) / (num_bins * per_bin)
        return (first * spatial_scale - 0.5 * aligned + side * shares).view(num_bins, per_bin).to(input)

    choice("roi_align", "mode", mode, REDUCTIONS)
    bins_y, bins_x = repeated(output_size, 2)
    images = input.unbind()
    output = linked(input.new_zeros(len(rois), input.shape[1], bins_y * bins_x), input)
    for index, (image, x1, y1, x2, y2) in enumerate(rois.tolist()):
        down, across = positions(y1, y2, bins_y), positions(x1, x2, bins_x)
        y, x = (
            each.flatten(2).flatten(0, 1)  # [bins, samples]
            for each in torch.broadcast_tensors(down[:, None, :, None], across[:, None, :])
        )
        if mode == "max":
            output[index] = largest_samples(images[int(image)], y, x).T
        else:
            output[index] = interpolate_clamped(images[int(image)], y, x).sum(dim=1).T / max(x.shape[1], 1)
    return output.view(*output.shape[:2], bins_y, bins_x)
