from collections.abc import Sequence

from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    against_reference,
    points_and_proposals,
)
from driveops.cli.frames import Camera

VARIANTS = ("model",)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """PointRCNN's, in training."""
    return against_reference(
        "sample_points_in_boxes",
        "2 samples of 16,384 points and 128 boxes, 512 points a box",
        points_and_proposals(2, 16_384, 128),
        {"num_samples": 512},
        operations=2 * 16_384 * 128 * 6,
        tolerance=0.1,
    )
