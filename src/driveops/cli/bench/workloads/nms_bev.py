from collections.abc import Sequence

from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    cars,
    proposals,
    suppression,
)
from driveops.cli.frames import Camera

VARIANTS = ("model",)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """CenterPoint's, in OpenPCDet."""
    return suppression("nms_bev", proposals(cars(80, 100), 1000), 0.2, "proposals of 80 cars")
