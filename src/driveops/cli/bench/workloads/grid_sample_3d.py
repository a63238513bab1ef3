from collections.abc import Sequence

import torch
from torch.nn import functional as F

import driveops
from driveops.cli.bench.workload import Workload, key_points, random_features
from driveops.cli.frames import Camera, project

VARIANTS = ("model", "channels-last", "small")


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """SparseBEV: the depth axis holds the cameras, and each point is sampled in the first that sees it."""
    small = variant == "small"
    batch_size, num_channels, level, num_queries = (
        (1, 16, (8, 22), 128) if small else (64, 64, (64, 176), 1460)
    )
    uv, _ = project(rig, key_points(batch_size, num_queries, num_points=4))
    camera = ((uv > 0) & (uv < 1)).all(dim=-1).byte().argmax(dim=-1, keepdim=True)
    chosen = uv.take_along_dim(camera[..., None], dim=-2)
    grid = torch.cat([chosen, camera[..., None] / max(len(rig) - 1, 1)], dim=-1) * 2 - 1
    input = random_features(
        batch_size, num_channels, len(rig), *level, channels_last=variant == "channels-last"
    )
    return Workload(
        f"{list(input.shape)}, grid {list(grid.shape)}",
        (input, grid.requires_grad_()),
        lambda input, grid: driveops.grid_sample_3d(input, grid, align_corners=True),
        lambda input, grid: F.grid_sample(input, grid, align_corners=True),
        operations=grid.numel() // 3 * num_channels * 16,
        backward_reads_inputs=True,
    )
