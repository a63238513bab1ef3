from collections.abc import Sequence

from torch.nn import functional as F

import driveops
from driveops.cli.bench.variants import OF_FEATURES, batch, channels
from driveops.cli.bench.workload import Workload, points_in_views, random_features
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-1",
    "batch-8",
    "channels-last",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """SparseBEV: the depth axis holds the cameras."""
    small = variant == "small"
    batch_size, num_channels, level, num_queries = (
        (1, 16, (8, 22), 128) if small else (batch(variant, 64), channels(variant, 64), (64, 176), 1460)
    )
    grid = points_in_views(rig, batch_size, num_queries, num_points=4)[..., None, :] * 2 - 1
    input = random_features(batch_size, num_channels, len(rig), *level)
    return Workload(
        f"{list(input.shape)}, grid {list(grid.shape)}",
        (input, grid.requires_grad_()),
        lambda input, grid: driveops.grid_sample_3d(input, grid, align_corners=True),
        lambda input, grid: F.grid_sample(input, grid, align_corners=True),
        operations=grid.numel() // 3 * num_channels * 16,
        backward_reads_inputs=True,
    )
