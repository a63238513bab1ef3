from collections.abc import Sequence

import torch

import driveops
from driveops.cli.frames import Camera
from driveops_testing.families.rois import centres_and_sides, roi_case, roi_extremes, roi_op, rotated_rois
from driveops_testing.opinfo import Copies, CudaWork, Extremes, RigBenchmark
from driveops_testing.workloads.crops import BINS, SAMPLES, SCALE, crop, describe, map_and_rois, operations
from driveops_testing.workloads.libraries import from_mmcv, on_contiguous
from driveops_testing.workloads.variants import OF_FEATURES
from driveops_testing.workloads.workload import Function, Workload


def extremes(n: int) -> Extremes:
    return roi_extremes(n, torch.cat([*centres_and_sides(n), torch.randn(4 * n, 1)], dim=1))


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """Oriented R-CNN's. The torch peer is `grid_sample`, then `avg_pool2d`."""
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


OP = roi_op(
    "roi_align_rotated",
    rotated_rois,
    large_sizes={"batch": 1, "channels": 40, "height": 130, "width": 50, "rois": 300},
    options=(
        {},
        {"output_size": 2, "sampling_ratio": -1, "aligned": False},
        {"spatial_scale": 3.0},
        {"spatial_scale": 0.4, "sampling_ratio": 3, "aligned": False, "clockwise": True},
    ),
    cuda_work={
        "forward": CudaWork(launches=3, scratch_bytes=14384),
        "backward": CudaWork(launches=5, cub_calls=1, scratch_bytes=5901),
    },
    check_cases=[
        roi_case(3, sampling_ratio=2),
        roi_case(20, sampling_ratio=0, clockwise=True),
        roi_case(20, sampling_ratio=3, channels_last=True),
        roi_case(9, sampling_ratio=12, channels_last=True),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={1: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-1", "batch-8", "channels-last", *OF_FEATURES, "small"), workload),
)
