from collections.abc import Sequence

from driveops.cli.frames import Camera
from driveops_testing.families.boxes import nms_op
from driveops_testing.opinfo import CudaWork, RigBenchmark
from driveops_testing.workloads.boxes import ROTATED, cars, proposals, suppression
from driveops_testing.workloads.libraries import from_mmcv
from driveops_testing.workloads.workload import Workload


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    mmcv = from_mmcv("nms_rotated", lambda select: lambda *arguments: select(*arguments)[1])
    if variant == "crowded":
        return suppression(
            "nms_rotated", proposals(cars(30, 100), 9000)[:, ROTATED], 0.8, "proposals of 30 cars", mmcv=mmcv
        )
    count, side = (8, 10) if variant == "small" else (2000, 100)
    return suppression(
        "nms_rotated", cars(count, side)[:, ROTATED], 0.2, f"cars over {side} m square", mmcv=mmcv
    )


OP = nms_op(
    "nms_rotated",
    ROTATED,
    cuda_work={"forward": CudaWork(launches=5, cub_calls=1, scratch_bytes=2704)},
    benchmark=RigBenchmark(("model", "crowded", "small"), workload),
)
