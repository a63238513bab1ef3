from collections.abc import Sequence

from driveops.cli.bench.libraries import CUDA, from_mmcv
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    cars,
    proposals,
    suppression,
)
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """CenterPoint's, in OpenPCDet."""
    num_cars, count = (3, 8) if variant == "small" else (80, 1000)
    boxes, mmcv = proposals(cars(num_cars, 100), count), from_mmcv("nms3d", on=CUDA)
    return suppression("nms_bev", boxes, 0.2, f"proposals of {num_cars} cars", mmcv=mmcv)
