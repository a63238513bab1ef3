from collections.abc import Sequence

from driveops.cli.bench.libraries import CUDA, from_mmcv
from driveops.cli.bench.workload import Function, Workload
from driveops.cli.bench.workloads._boxes import (
    OPERATIONS_PER_OVERLAP,
    against_reference,
    cars,
    proposals,
)
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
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
