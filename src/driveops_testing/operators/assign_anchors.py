from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import Copies, CudaWork, ErrorInput, Example, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.anchors import THRESHOLDS, kitti_scene
from driveops_testing.workloads.boxes import against_reference
from driveops_testing.workloads.workload import Workload


def _along_a_road(x: Tensor) -> Tensor:
    """Boxes at these x. Most numbers are multiples of 0.5, so that IoUs tie, also with the thresholds."""
    boxes = torch.randint(2, 7, (*x.shape, 7)).double() / 2
    boxes[..., 0], boxes[..., 6] = x, torch.randn(x.shape) * 3
    return boxes


def sample_inputs(anchors: int, batch: int, boxes: int) -> Arguments:
    return {
        "anchors": _along_a_road(torch.arange(anchors) // 12 / 2),
        "boxes": _along_a_road(torch.randint(anchors // 12 + 4, (batch, boxes)) / 2),
        "anchor_classes": torch.randint(3, (anchors,)),
        "box_classes": torch.randint(-1, 4, (batch, boxes)),
        "positive_iou": (0.6, 0.5, 0.4),
    }


def extremes(n: int) -> Extremes:
    usual = sample_inputs(n * n, 2, n)
    changes = equal_and_outlier(usual, "anchors", "boxes")
    return Extremes(usual, changes | {"64 classes": {"box_classes": None, "positive_iou": (0.5,) * 64}})


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    description, inputs = kitti_scene(variant)
    operations = len(inputs[0]) * (16 + len(inputs[1]))
    return against_reference(
        "assign_anchors", description, inputs, THRESHOLDS, operations=operations, compiles=False
    )


def _cars(*spans: tuple[float, float]) -> Tensor:
    """Boxes of one width that reach from one x to another."""
    return torch.tensor([[(low + high) / 2, 0, 0, high - low, 1, 1, 0] for low, high in spans])


# The short box overlaps only the first anchor, by 1/4. The long box has an IoU of 1/2 with both.
_CONTESTED = {"anchors": _cars((0, 4), (4, 8)), "boxes": _cars((0, 8), (0, 1), (0, 0))[None]}

OP = OpInfo(
    "assign_anchors",
    sample_inputs,
    sizes={"anchors": 150, "batch": 2, "boxes": 9},
    large_sizes={"anchors": 9000, "boxes": 70},
    options=(
        {},
        {"box_classes": None, "steal": True},
        {"anchor_classes": None, "box_classes": None, "positive_iou": 0.5},
        {"negative_iou": (0.25, 0.5, 0.125), "min_iou": (0.5, 2.0, 0.25), "steal": True},
    ),
    coordinates=("anchors", "boxes"),
    optional=("anchor_classes", "box_classes"),
    exact=True,
    cuda_work={"forward": CudaWork(launches=2, fills=1, scratch_bytes=72)},
    examples=[
        Example("ties are all forced", _CONTESTED, torch.tensor([[0, 0]])),
        Example("a later box steals", _CONTESTED | {"steal": True}, torch.tensor([[1, 0]])),
        Example("nothing is forced", _CONTESTED | {"min_iou": 0.6}, torch.tensor([[-2, -2]])),
        Example(
            "thresholds belong to the range above them",
            {
                "anchors": _cars((0, 4), (0, 2), (0, 1), (0, 0.5)),
                "boxes": _cars((0, 4))[None],
                "positive_iou": 0.5,
                "negative_iou": 0.25,
            },
            torch.tensor([[0, 0, -2, -1]]),
        ),
    ],
    error_inputs=[
        ErrorInput({"positive_iou": 0.6}, "positive_iou must be a number for each class"),
        ErrorInput({"positive_iou": (0.5,) * 65}, "positive_iou must be 1 to 64 numbers, got 65"),
        ErrorInput({"positive_iou": (0.6, 0.0, 0.6)}, r"positive_iou must be above 0, got \[0.6, 0, 0.6\]"),
        ErrorInput({"negative_iou": (0.4, 0.4)}, "negative_iou must be one number, or 3 like positive_iou"),
        ErrorInput({"min_iou": torch.nan}, "min_iou must be at least 0"),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={1: 0, 3: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-8", "small"), workload),
)
