from collections.abc import Sequence

from driveops.cli.frames import Camera
from driveops_testing.families.boxes import scene_op
from driveops_testing.opinfo import Copies, CudaWork, RigBenchmark
from driveops_testing.workloads.boxes import in_boxes
from driveops_testing.workloads.workload import Workload


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """PointRCNN's, in training: 512 points a box."""
    return in_boxes("sample_points_in_boxes", variant, (2, 16_384, 128), {"num_samples": 512}, tolerance=0.1)


OP = scene_op(
    "sample_points_in_boxes",
    num_samples=6,
    cuda_work={"forward": CudaWork(launches=2, scratch_bytes=2304)},
    tenfold=Copies(axes={1: 1}, result=1),
    benchmark=RigBenchmark(("model", "batch-1", "batch-8", "small"), workload),
)
