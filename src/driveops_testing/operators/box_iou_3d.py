from collections.abc import Sequence

from driveops.cli.frames import Camera
from driveops_testing.families.boxes import cuboids, iou_op
from driveops_testing.opinfo import Copies, CudaWork, RigBenchmark
from driveops_testing.workloads.boxes import OPERATIONS_PER_OVERLAP, against_reference, cars, proposals
from driveops_testing.workloads.libraries import CUDA, from_mmcv
from driveops_testing.workloads.workload import Function, Workload


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """An IoU loss."""
    targets = cars(8 if variant == "small" else 4096, 100)
    return against_reference(
        "box_iou_3d",
        f"{len(targets)} pairs",
        (proposals(targets, len(targets)).requires_grad_(), targets),
        {"paired": True},
        operations=len(targets) * OPERATIONS_PER_OVERLAP,
        backward_reads_inputs=True,
        libraries={"mmcv": from_mmcv("diff_iou_rotated_3d", _as_ours, CUDA)},
        compiles=False,
    )


def _as_ours(overlap: Function) -> Function:
    return lambda boxes, targets: overlap(boxes[None], targets[None]).squeeze(0)


OP = iou_op(
    "box_iou_3d",
    cuboids,
    lambda boxes: boxes,
    cuda_work={
        "forward": CudaWork(launches=2, scratch_bytes=6400),
        "backward": CudaWork(launches=2, scratch_bytes=6400),
    },
    tenfold=Copies(axes={0: 0, 1: 0}, result=0),
    benchmark=RigBenchmark(("model", "small"), workload),
)
