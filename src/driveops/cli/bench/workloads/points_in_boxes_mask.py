from collections.abc import Sequence

from driveops.cli.bench.libraries import CPU, CUDA, from_mmcv
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    from_bottom,
    in_boxes,
)
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-8",
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    mmcv = from_mmcv("points_in_boxes_cpu", on=CPU) | from_mmcv("points_in_boxes_all", on=CUDA)
    return in_boxes(
        "points_in_boxes_mask",
        variant,
        (1, 20_000, 256),
        {},
        libraries={"mmcv": mmcv},
        own_inputs={"mmcv": lambda points, boxes: (points, from_bottom(boxes))},
        tolerance=0.02,
    )
