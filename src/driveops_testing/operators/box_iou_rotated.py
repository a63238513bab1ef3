from collections.abc import Sequence

from torch import Tensor

from driveops.cli.frames import Camera
from driveops_testing.families.boxes import cuboids, iou_op
from driveops_testing.opinfo import Copies, CudaWork, RigBenchmark
from driveops_testing.workloads.boxes import OPERATIONS_PER_OVERLAP, ROTATED, against_reference, cars
from driveops_testing.workloads.libraries import from_mmcv
from driveops_testing.workloads.workload import Workload


def rectangles(count: int, spread: float = 3) -> Tensor:
    return cuboids(count, spread=spread)[:, ROTATED]


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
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


OP = iou_op(
    "box_iou_rotated",
    rectangles,
    lambda boxes: boxes[:, ROTATED],
    cuda_work={
        "forward": CudaWork(launches=2, scratch_bytes=4160),
        "backward": CudaWork(launches=2, scratch_bytes=4160),
    },
    tenfold=Copies(axes={1: 0}, result=1),
    benchmark=RigBenchmark(("model", "crowded", "small"), workload),
)
PAIRED = OP.variant(
    "paired",
    sample_inputs_func=lambda rows: {
        "boxes1": rectangles(rows, 1),
        "boxes2": rectangles(rows, 2),
        "paired": True,
    },
    sizes={"rows": 19},
    large_sizes={"rows": 5000},
    cuda_work={
        "forward": CudaWork(launches=2, scratch_bytes=7904),
        "backward": CudaWork(launches=2, scratch_bytes=7904),
    },
)
