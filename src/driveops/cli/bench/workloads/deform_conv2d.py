from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.libraries import from_library, from_mmcv, on_contiguous
from driveops.cli.bench.variants import OF_FEATURES, batch, channels
from driveops.cli.bench.workload import Function, Workload, random_features
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-1",
    "channels-last",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """Stage 3 of BEVFormer's ResNet-101: modulated, 3x3."""
    batch_size, num_channels, height, width = (
        (1, 8, 6, 8) if variant == "small" else (batch(variant, 6), channels(variant, 256), 58, 100)
    )
    input = random_features(batch_size, num_channels, height, width)
    offset = 2 * torch.randn(batch_size, 18, height, width)
    weight = torch.randn(num_channels, num_channels, 3, 3) / num_channels
    mask = torch.rand(batch_size, 9, height, width)
    others = offset, weight, torch.randn(num_channels), mask
    return Workload(
        f"{list(input.shape)}, {num_channels} outputs, 3x3, modulated",
        (input, *(tensor.requires_grad_() for tensor in others)),
        _by_keyword(driveops.deform_conv2d),
        _composition,
        operations=input.numel() * 9 * (2 * num_channels + 8),
        backward_reads_inputs=True,
        features=(0, 2, 3),
        takes_half=True,
        libraries={
            "mmcv": from_mmcv("modulated_deform_conv2d", _as_ours),
            "torchvision": from_library("torchvision.ops", "deform_conv2d", _by_keyword),
        },
    )


def _composition(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    height, width = input.shape[2:]
    steps = partial(torch.arange, device=input.device)
    y = offset[:, 0::2] + (steps(9) // 3 - 1).view(9, 1, 1) + steps(height)[:, None]
    x = offset[:, 1::2] + (steps(9) % 3 - 1).view(9, 1, 1) + steps(width)
    grid = torch.stack([x / (width - 1), y / (height - 1)], dim=-1).flatten(2, 3) * 2 - 1
    columns = F.grid_sample(input.float(), grid, align_corners=True) * mask.flatten(2)[:, None]
    products = weight.flatten(1) @ columns.flatten(1, 2).to(weight.dtype) + bias[:, None]
    return products.contiguous().view(len(input), -1, height, width)


def _by_keyword(convolve: Function) -> Function:
    return lambda *tensors: convolve(*tensors[:4], padding=1, mask=tensors[4])


def _as_ours(convolve: Function) -> Function:
    return on_contiguous(
        lambda input, offset, weight, bias, mask: convolve(input, offset, mask, weight, bias, 1, 1)
    )
