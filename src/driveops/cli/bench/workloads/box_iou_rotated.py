from collections.abc import Sequence

from driveops.cli.bench.libraries import from_mmcv
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    OPERATIONS_PER_OVERLAP,
    ROTATED,
    against_reference,
    cars,
)
from driveops.cli.frames import Camera

VARIANTS = ("model", "crowded", "small")


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    count, side = {"model": (2000, 100), "crowded": (2000, 1), "small": (6, 10)}[variant]
    return against_reference(
        "box_iou_rotated",
        f"{count} by {count} cars over {side} m square",
        (cars(count, side)[:, ROTATED], cars(count, side)[:, ROTATED]),
        {},
        operations=count * count * (OPERATIONS_PER_OVERLAP if variant == "crowded" else 4),
        libraries={"mmcv": from_mmcv("box_iou_rotated")},
        compiles=False,
    )
