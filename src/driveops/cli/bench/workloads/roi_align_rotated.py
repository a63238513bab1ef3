from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.workload import Function, Workload, from_mmcv, random_features
from driveops.cli.frames import Camera

VARIANTS = ("model", "channels-last", "small")

# Oriented R-CNN's finest level.
_BINS, _SCALE, _SAMPLES = 7, 0.25, 2


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    batch_size, num_channels, side, rois_per_image = (
        (1, 16, 32, 8) if variant == "small" else (2, 256, 256, 512)
    )
    num_rois = batch_size * rois_per_image
    low = torch.tensor([0, 0, 16, 8, -torch.pi / 2])
    high = torch.tensor([side / _SCALE, side / _SCALE, 128, 64, torch.pi / 2])
    images = torch.arange(batch_size).repeat_interleave(rois_per_image)
    rois = torch.cat([images[:, None], low + torch.rand(num_rois, 5) * (high - low)], dim=1)
    input = random_features(batch_size, num_channels, side, side, channels_last=variant == "channels-last")
    return Workload(
        f"{list(input.shape)}, {num_rois} RoIs, {_BINS}x{_BINS} bins of {_SAMPLES}x{_SAMPLES} samples",
        (input, rois),
        lambda input, rois: driveops.roi_align_rotated(input, rois, _BINS, _SCALE, _SAMPLES, clockwise=True),
        _composition,
        operations=num_rois * (_BINS * _SAMPLES) ** 2 * num_channels * 8,
        libraries={"mmcv": from_mmcv("roi_align_rotated", _as_ours)},
    )


def _composition(input: Tensor, rois: Tensor) -> Tensor:
    """For RoIs that come image by image, equally many for each."""
    batch_size, num_channels, height, width = input.shape
    count = _BINS * _SAMPLES
    centre_x, centre_y, roi_width, roi_height = (rois[:, 1:5, None, None] * _SCALE).unbind(dim=1)
    cos, sin = rois[:, 5, None, None].cos(), rois[:, 5, None, None].sin()
    offsets = (torch.arange(count, device=rois.device) + 0.5) / count - 0.5
    across, down = roi_width * offsets, roi_height * offsets[:, None]
    x = centre_x - 0.5 + across * cos - down * sin
    y = centre_y - 0.5 + across * sin + down * cos
    inside = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    grid = torch.stack([x / (width - 1), y / (height - 1)], dim=-1).view(batch_size, -1, count, 2) * 2 - 1
    samples = F.grid_sample(input, grid, padding_mode="border", align_corners=True)
    bins = F.avg_pool2d(samples * inside.view(batch_size, 1, -1, count), _SAMPLES)
    return (
        bins.view(batch_size, num_channels, -1, _BINS, _BINS)
        .transpose(1, 2)
        .reshape(-1, num_channels, _BINS, _BINS)
    )


def _as_ours(align: Function) -> Function:
    # mmcv ignores strides, so its users must make the input contiguous.
    return lambda input, rois: align(input.contiguous(), rois, _BINS, _SCALE, _SAMPLES, True, True)
