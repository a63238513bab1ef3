"""What the RoI workloads share: the finest level of a feature pyramid, and the crops in stock torch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops_testing.workloads.variants import batch, channels
from driveops_testing.workloads.workload import Function, random_features

BINS, SCALE, SAMPLES = 7, 0.25, 2


def map_and_rois(variant: str) -> tuple[Tensor, Tensor]:
    """The RoIs are rotated ones."""
    batch_size, num_channels, side, rois_per_image = (
        (1, 16, 32, 8) if variant == "small" else (batch(variant, 2), channels(variant, 256), 256, 512)
    )
    num_rois = batch_size * rois_per_image
    low = torch.tensor([0, 0, 16, 8, -torch.pi / 2])
    high = torch.tensor([side / SCALE, side / SCALE, 128, 64, torch.pi / 2])
    images = torch.arange(batch_size).repeat_interleave(rois_per_image)
    rois = torch.cat([images[:, None], low + torch.rand(num_rois, 5) * (high - low)], dim=1)
    input = random_features(batch_size, num_channels, side, side)
    return input, rois


def describe(input: Tensor, rois: Tensor) -> str:
    return f"{list(input.shape)}, {len(rois)} RoIs, {BINS}x{BINS} bins of {SAMPLES}x{SAMPLES} samples"


def operations(input: Tensor, rois: Tensor) -> int:
    return len(rois) * (BINS * SAMPLES) ** 2 * input.shape[1] * 8


def crop(input: Tensor, rois: Tensor, pool: Function = F.avg_pool2d) -> Tensor:
    """For rotated RoIs that come image by image, equally many for each."""
    batch_size, num_channels, height, width = input.shape
    count = BINS * SAMPLES
    centre_x, centre_y, roi_width, roi_height = (rois[:, 1:5, None, None] * SCALE).unbind(dim=1)
    cos, sin = rois[:, 5, None, None].cos(), rois[:, 5, None, None].sin()
    offsets = (torch.arange(count, device=rois.device) + 0.5) / count - 0.5
    across, down = roi_width * offsets, roi_height * offsets[:, None]
    x = centre_x - 0.5 + across * cos - down * sin
    y = centre_y - 0.5 + across * sin + down * cos
    inside = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    grid = torch.stack([x / (width - 1), y / (height - 1)], dim=-1).view(batch_size, -1, count, 2) * 2 - 1
    samples = F.grid_sample(input, grid, padding_mode="border", align_corners=True)
    bins: Tensor = pool(samples * inside.view(batch_size, 1, -1, count), SAMPLES)
    return (
        bins.view(batch_size, num_channels, -1, BINS, BINS)
        .transpose(1, 2)
        .reshape(-1, num_channels, BINS, BINS)
    )
