from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.frames import Camera
from driveops_testing.families.boxes import cuboids, iou_op
from driveops_testing.opinfo import Copies, CudaWork, RigBenchmark
from driveops_testing.workloads.boxes import against_reference, cars
from driveops_testing.workloads.libraries import from_mmcv
from driveops_testing.workloads.workload import Workload


def quadrilaterals(count: int, spread: float = 3) -> Tensor:
    """Four points of an ellipse, one in each quarter. Every other one goes round backwards."""
    turns = (torch.arange(4) + 0.2 + 0.6 * torch.rand(count, 4, dtype=torch.float64)) * torch.pi / 2
    turns[::2] *= -1
    boxes = cuboids(count, spread=spread)
    return _placed(boxes, boxes[:, 3:4] * turns.cos(), boxes[:, 4:5] * turns.sin())


def _corners(boxes: Tensor) -> Tensor:
    along, across = torch.tensor([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]])
    return _placed(boxes, boxes[:, 3:4] * along, boxes[:, 4:5] * across)


def _placed(boxes: Tensor, along: Tensor, across: Tensor) -> Tensor:
    """`[N, 8]`, from four points in the axes of each of `[N, 7]` cuboids."""
    x, y, *_, angle = boxes[:, None].unbind(dim=-1)
    corners = x + along * angle.cos() - across * angle.sin(), y + along * angle.sin() + across * angle.cos()
    return torch.stack(corners, dim=-1).flatten(1)


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    count = 6 if variant == "small" else 1000
    return against_reference(
        "box_iou_quadrilateral",
        f"{count} by {count} cars over 100 m square",
        (_corners(cars(count, 100)), _corners(cars(count, 100))),
        {},
        operations=count * count * 4,
        libraries={"mmcv": from_mmcv("box_iou_quadri")},
        compiles=False,
    )


OP = iou_op(
    "box_iou_quadrilateral",
    quadrilaterals,
    _corners,
    cuda_work={
        "forward": CudaWork(launches=2, scratch_bytes=5440),
        "backward": CudaWork(launches=2, scratch_bytes=5440),
    },
    tenfold=Copies(axes={1: 0}, result=1),
    benchmark=RigBenchmark(("model", "small"), workload),
)
