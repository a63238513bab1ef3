from collections.abc import Sequence

import torch

from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    against_reference,
    points_and_proposals,
)
from driveops.cli.frames import Camera

VARIANTS = ("model",)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """Part-A2's, in training."""
    return against_reference(
        "roi_aware_pool_3d",
        "16,000 points, C 16, 128 boxes of 14x14x14 cells",
        (torch.randn(1, 16_000, 16, requires_grad=True), *points_and_proposals(1, 16_000, 128)),
        {"output_size": 14, "max_points": 127},
        operations=16_000 * 128 * 6,
        compiles=False,
        tolerance=0.05,
    )
