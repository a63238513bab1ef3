from collections.abc import Sequence

from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    in_boxes,
)
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-1",
    "batch-8",
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """PointRCNN's, in training: 512 points a box."""
    return in_boxes("sample_points_in_boxes", variant, (2, 16_384, 128), {"num_samples": 512}, tolerance=0.1)
