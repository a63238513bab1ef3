from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.frames import Camera
from driveops_testing.families.boxes import nms_op
from driveops_testing.opinfo import CudaWork, RigBenchmark
from driveops_testing.workloads.boxes import ROTATED, cars, proposals, suppression
from driveops_testing.workloads.libraries import CUDA, from_library, from_mmcv
from driveops_testing.workloads.workload import Workload


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    def corners(boxes: Tensor) -> Tensor:
        return torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], dim=1)

    mmcv = from_mmcv("nms", lambda select: lambda boxes, *others: select(corners(boxes), *others)[1])
    torchvision = from_library(
        "torchvision.ops", "nms", lambda select: lambda boxes, *others: select(corners(boxes), *others), CUDA
    )
    boxes = proposals(cars(30, 100), 200 if variant == "small" else 9000)[:, ROTATED[:4]]
    return suppression("nms_cxcywh", boxes, 0.8, "proposals of 30 cars", mmcv=mmcv, torchvision=torchvision)


OP = nms_op(
    "nms_cxcywh",
    ROTATED[:4],
    cuda_work={"forward": CudaWork(launches=5, cub_calls=1, scratch_bytes=2496)},
    benchmark=RigBenchmark(("model", "small"), workload),
)
