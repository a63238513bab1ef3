from collections.abc import Sequence

from driveops.cli.bench.libraries import from_mmcv
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    ROTATED,
    cars,
    proposals,
    suppression,
)
from driveops.cli.frames import Camera

VARIANTS = ("model", "crowded", "small")


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    mmcv = from_mmcv("nms_rotated", lambda select: lambda *arguments: select(*arguments)[1])
    if variant == "crowded":
        return suppression(
            "nms_rotated", proposals(cars(30, 100), 9000)[:, ROTATED], 0.8, "proposals of 30 cars", mmcv=mmcv
        )
    count, side = (8, 10) if variant == "small" else (2000, 100)
    return suppression(
        "nms_rotated", cars(count, side)[:, ROTATED], 0.2, f"cars over {side} m square", mmcv=mmcv
    )
