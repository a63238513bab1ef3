from collections.abc import Sequence

from driveops.cli.frames import Camera
from driveops_testing.families.boxes import nms_op
from driveops_testing.opinfo import CudaWork, RigBenchmark
from driveops_testing.workloads.boxes import cars, proposals, suppression
from driveops_testing.workloads.libraries import CUDA, from_mmcv
from driveops_testing.workloads.workload import Workload


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """CenterPoint's, in OpenPCDet."""
    num_cars, count = (3, 8) if variant == "small" else (80, 1000)
    boxes, mmcv = proposals(cars(num_cars, 100), count), from_mmcv("nms3d", on=CUDA)
    return suppression("nms_bev", boxes, 0.2, f"proposals of {num_cars} cars", mmcv=mmcv)


OP = nms_op(
    "nms_bev",
    list(range(7)),
    cuda_work={"forward": CudaWork(launches=5, cub_calls=1, scratch_bytes=2704)},
    benchmark=RigBenchmark(("model", "small"), workload),
)
