from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.bench.workload import Workload, from_mmcv
from driveops.cli.bench.workloads._boxes import (
    against_reference,
    points_and_proposals,
)
from driveops.cli.frames import Camera

VARIANTS = ("model",)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    def from_bottom(boxes: Tensor) -> Tensor:
        return boxes - boxes[..., 5:6] / 2 * torch.eye(7)[2]

    return against_reference(
        "points_in_boxes_mask",
        "20,000 points, 256 boxes",
        points_and_proposals(1, 20_000, 256),
        {},
        operations=20_000 * 256 * 6,
        libraries={
            "mmcv": from_mmcv(
                "points_in_boxes_cpu", lambda find: lambda points, boxes: find(points, from_bottom(boxes))
            )
        },
        tolerance=0.02,
    )
