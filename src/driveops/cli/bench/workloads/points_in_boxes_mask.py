from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.bench.workload import Workload, from_mmcv
from driveops.cli.bench.workloads._boxes import (
    in_boxes,
)
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-8",
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    def from_bottom(boxes: Tensor) -> Tensor:
        return boxes - boxes[..., 5:6] / 2 * torch.eye(7)[2]

    return in_boxes(
        "points_in_boxes_mask",
        variant,
        (1, 20_000, 256),
        {},
        libraries={
            "mmcv": from_mmcv(
                "points_in_boxes_cpu", lambda find: lambda points, boxes: find(points, from_bottom(boxes))
            )
        },
        tolerance=0.02,
    )
