from collections.abc import Sequence

import torch

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import Copies, CudaWork, ErrorInput, Example, OpInfo, RigBenchmark
from driveops_testing.workloads.anchors import THRESHOLDS, kitti_scene
from driveops_testing.workloads.boxes import against_reference
from driveops_testing.workloads.workload import Workload


def sample_inputs(anchors: int, batch: int, boxes: int, extras: int) -> Arguments:
    return {
        "anchors": torch.rand(anchors, 7 + extras, dtype=torch.float64) * 3 + 0.5,
        "boxes": torch.rand(batch, boxes, 7 + extras, dtype=torch.float64) * 3 + 0.5,
        "matches": torch.randint(-2, boxes, (batch, anchors)),
    }


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    description, (anchors, boxes, *classes) = kitti_scene(variant)
    matches = driveops.assign_anchors(
        anchors, boxes, classes[0], classes[1], positive_iou=THRESHOLDS["positive_iou"]
    )
    return against_reference(
        "anchor_residuals",
        description,
        (anchors, boxes, matches),
        {},
        operations=matches.numel(),
        bytes_read=matches.nbytes,
        compiles=False,
    )


_MOVING = {
    "anchors": torch.tensor([[1.0, 1, 1, 4, 3, 2, 1, 0]]),
    "boxes": torch.tensor([[[0.0] * 8, [3.5, -4, 2, 4, 3, 2, 0.5, 7]]]),
    "matches": torch.tensor([[1]]),
}

OP = OpInfo(
    "anchor_residuals",
    sample_inputs,
    sizes={"anchors": 19, "batch": 3, "boxes": 5, "extras": 2},
    large_sizes={"anchors": 20000},
    options=({}, {"from_bottom": True}),
    cuda_work={"forward": CudaWork(launches=1, fills=1)},
    examples=[Example("with a speed", _MOVING, torch.tensor([[[0.5, -1, 0.5, 0, 0, 0, -0.5, 7]]]))],
    error_inputs=[
        ErrorInput(
            {"anchors": torch.ones(19, 6)}, r"anchors must be \[A, D\] with D at least 7, got \[19, 6\]"
        )
    ],
    tenfold=Copies(axes={1: 0, 2: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-8", "small"), workload),
)
