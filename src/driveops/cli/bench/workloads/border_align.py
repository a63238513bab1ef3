from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.libraries import CUDA, from_mmcv, on_contiguous
from driveops.cli.bench.variants import OF_FEATURES, batch, channels
from driveops.cli.bench.workload import Function, Workload, random_features
from driveops.cli.bench.workloads._queries import cell_centres
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-1",
    "batch-8",
    "channels-last",
    *OF_FEATURES,
    "small",
)

_POOL_SIZE = 10


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """BorderDet: a box around each pixel, within the map."""
    batch_size, num_channels, height, width = (
        (1, 4, 4, 5) if variant == "small" else (batch(variant, 2), channels(variant, 128), 50, 84)
    )
    last = torch.tensor([width - 1, height - 1])
    centres, reach = cell_centres(height, width) * last, 8 * torch.rand(2, batch_size, height * width, 2)
    boxes = torch.cat([(centres - reach[0]).clamp(min=0), (centres + reach[1]).minimum(last)], dim=-1)
    input = random_features(batch_size, 4 * num_channels, height, width)
    return Workload(
        f"{list(input.shape)}, {height * width:,} boxes each, {_POOL_SIZE + 1} samples an edge",
        (input, boxes),
        lambda input, boxes: driveops.border_align(input, boxes, _POOL_SIZE),
        _composition,
        operations=input.numel() * (_POOL_SIZE + 1) * 9,
        libraries={"mmcv": from_mmcv("border_align", _as_ours, CUDA)},
        tolerance=0.02,  # a near tie sends a gradient elsewhere
    )


def _as_ours(align: Function) -> Function:
    return on_contiguous(lambda input, boxes: align(input, boxes, _POOL_SIZE))


def _composition(input: Tensor, boxes: Tensor) -> Tensor:
    batch_size, _, height, width = input.shape
    x1, y1, x2, y2 = boxes[..., None].unbind(dim=2)
    shares = torch.linspace(0, 1, _POOL_SIZE + 1, device=input.device)
    across, down = (x2 - x1) * shares, (y2 - y1) * shares
    x = torch.stack(torch.broadcast_tensors(x1 + across, x1, x2 - across, x2), dim=1) / (width - 1)
    y = torch.stack(torch.broadcast_tensors(y1, y1 + down, y2, y2 - down), dim=1) / (height - 1)
    grid = torch.stack([x, y], dim=-1).flatten(0, 1) * 2 - 1
    maps = input.reshape(4 * batch_size, -1, height, width)
    maxima = F.grid_sample(maps, grid, padding_mode="border", align_corners=True).max(dim=3).values
    return maxima.view(batch_size, 4, *maxima.shape[1:]).movedim(1, -1).contiguous()
