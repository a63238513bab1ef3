from collections.abc import Sequence

from driveops.cli.frames import Camera
from driveops_testing.families.boxes import scene_op
from driveops_testing.opinfo import Copies, CudaWork, RigBenchmark
from driveops_testing.workloads.boxes import from_bottom, in_boxes
from driveops_testing.workloads.libraries import CPU, CUDA, from_mmcv
from driveops_testing.workloads.workload import Workload


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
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


OP = scene_op(
    "points_in_boxes_mask",
    cuda_work={"forward": CudaWork(launches=2, fills=1, scratch_bytes=2304)},
    tenfold=Copies(axes={0: 1}, result=1),
    benchmark=RigBenchmark(("model", "batch-8", "small"), workload),
)
