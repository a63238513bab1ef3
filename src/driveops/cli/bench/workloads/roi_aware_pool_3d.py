import math
from collections.abc import Sequence

import torch

from driveops.cli.bench.variants import OF_FEATURES, channels
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    against_reference,
    points_and_proposals,
    scene_sizes,
)
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-8",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """Part-A2's, in training."""
    sizes, num_channels = scene_sizes(variant, (1, 16_000, 128)), channels(variant, 16)
    return against_reference(
        "roi_aware_pool_3d",
        "{} of {:,} points and {} boxes of 14x14x14 cells, C {}".format(*sizes, num_channels),
        (torch.randn(*sizes[:2], num_channels, requires_grad=True), *points_and_proposals(*sizes)),
        {"output_size": 14, "max_points": 127},
        operations=math.prod(sizes) * 6,
        compiles=False,
        tolerance=0.05,
    )
