from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.variants import OF_FEATURES, batch, channels
from driveops.cli.bench.workload import Workload, points_in_views
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-1",
    "batch-8",
    "channels-first",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    if variant == "small":
        batch_size, levels, num_channels, num_queries = 1, [(8, 22), (4, 11)], 16, 12
    else:  # SparseBEV: 8 frames in 4 groups
        levels, num_queries = [(64, 176), (32, 88), (16, 44), (8, 22)], 900
        batch_size, num_channels = batch(variant, 32), channels(variant, 64)
    maps = [torch.randn(batch_size, len(rig), *level, num_channels, requires_grad=True) for level in levels]
    locations = points_in_views(rig, batch_size, num_queries, num_points=4)
    weights = torch.randn(*locations.shape[:3], len(levels)).softmax(dim=-1)

    def composition(*inputs: Tensor) -> Tensor:
        *maps, locations, weights = inputs
        total, grid = locations.new_zeros(()), locations[:, :, :, None] * 2 - 1
        for level, weight in zip(maps, weights[:, None].unbind(dim=-1), strict=True):
            total = total + F.grid_sample(level.movedim(-1, 1), grid, align_corners=True)[..., 0] * weight
        return total.transpose(1, 2)

    return Workload(
        f"{len(levels)} levels from {list(maps[0].shape)}, {num_queries} queries of 4 points",
        (*maps, locations.requires_grad_(), weights.requires_grad_()),
        lambda *inputs: driveops.multi_view_sample(inputs[:-2], *inputs[-2:]),
        composition,
        operations=weights.numel() * num_channels * 8,
        backward_reads_inputs=True,
        features=tuple(range(len(maps))),
        channel_axis=2,
    )
