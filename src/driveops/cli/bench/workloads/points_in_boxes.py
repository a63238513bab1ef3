from collections.abc import Sequence

from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    against_reference,
    points_and_proposals,
)
from driveops.cli.frames import Camera

VARIANTS = ("model",)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    inputs = points_and_proposals(1, 40_000, 64)
    return against_reference(
        "points_in_boxes", "40,000 points, 64 boxes", inputs, {}, operations=40_000 * 64 * 6, tolerance=0.02
    )
