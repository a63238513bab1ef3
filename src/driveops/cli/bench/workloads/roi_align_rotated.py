from collections.abc import Sequence

import driveops
from driveops.cli.bench.libraries import from_mmcv, on_contiguous
from driveops.cli.bench.variants import OF_FEATURES
from driveops.cli.bench.workload import Function, Workload
from driveops.cli.bench.workloads._crops import BINS, SAMPLES, SCALE, crop, describe, map_and_rois, operations
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-1",
    "batch-8",
    "channels-last",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    input, rois = map_and_rois(variant)
    return Workload(
        describe(input, rois),
        (input, rois),
        lambda input, rois: driveops.roi_align_rotated(input, rois, BINS, SCALE, SAMPLES, clockwise=True),
        crop,
        operations(input, rois),
        libraries={"mmcv": from_mmcv("roi_align_rotated", _as_ours)},
    )


def _as_ours(align: Function) -> Function:
    return on_contiguous(lambda input, rois: align(input, rois, BINS, SCALE, SAMPLES, True, True))
