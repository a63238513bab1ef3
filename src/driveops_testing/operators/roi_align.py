from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.families.rois import corner_boxes, roi_case, roi_extremes, roi_op, rotated_rois
from driveops_testing.opinfo import Copies, CudaWork, Extremes, RigBenchmark
from driveops_testing.workloads.crops import BINS, SAMPLES, SCALE, crop, describe, map_and_rois, operations
from driveops_testing.workloads.libraries import from_library, from_mmcv, on_contiguous
from driveops_testing.workloads.variants import OF_FEATURES
from driveops_testing.workloads.workload import Function, Workload


def sample_inputs(**sizes: int) -> Arguments:
    """Some RoIs are mirrored."""
    arguments = rotated_rois(**sizes)
    image, centre, sides, _ = arguments["rois"].split([1, 2, 2, 1], dim=1)
    return arguments | {"rois": torch.cat([image, centre - sides / 2, centre + sides / 2 - 1], dim=1)}


def extremes(n: int) -> Extremes:
    means = roi_extremes(n, corner_boxes(n))
    maximum = means.changes["one huge RoI"] | {"mode": "max"}
    return replace(means, changes={**means.changes, "its maximum": maximum})


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """The map and RoIs of `roi_align_rotated`, at an angle of 0."""
    input, rotated = map_and_rois(variant)
    image, centres, sides, _ = rotated.split([1, 2, 2, 1], dim=1)
    mode, mmcv_mode, pool = (
        ("max", "max", F.max_pool2d) if variant == "max" else ("mean", "avg", F.avg_pool2d)
    )

    def composition(input: Tensor, rois: Tensor) -> Tensor:
        image, first, last = rois.split([1, 2, 2], dim=1)
        return crop(input, torch.cat([image, (first + last) / 2, last - first, 0 * image], dim=1), pool)

    def with_settings(*last: str | bool, **keywords: str) -> Callable[[Function], Function]:
        return lambda align: lambda input, rois: align(input, rois, BINS, SCALE, SAMPLES, *last, **keywords)

    libraries = {
        "mmcv": from_mmcv("roi_align", lambda align: on_contiguous(with_settings(mmcv_mode, True)(align)))
    }
    if mode == "mean":
        libraries["torchvision"] = from_library("torchvision.ops", "roi_align", with_settings(True))
    return Workload(
        f"{describe(input, rotated)}, {mode}",
        (input, torch.cat([image, centres - sides / 2, centres + sides / 2], dim=1)),
        with_settings(mode=mode)(driveops.roi_align),
        composition,
        operations(input, rotated),
        libraries=libraries,
        tolerance=0.02 if mode == "max" else 1e-3,  # a near tie sends a gradient elsewhere
    )


OP = roi_op(
    "roi_align",
    sample_inputs,
    large_sizes={"batch": 1, "channels": 20, "height": 130, "width": 110, "rois": 100},
    options=({}, {"output_size": 2, "aligned": False}, {"spatial_scale": 0.4, "sampling_ratio": 3}),
    cuda_work={
        "forward": CudaWork(launches=3, scratch_bytes=14384),
        "backward": CudaWork(launches=5, cub_calls=1, scratch_bytes=5901),
    },
    check_cases=[roi_case(3, sampling_ratio=2), roi_case(20, sampling_ratio=0)],
    extremes_func=extremes,
    tenfold=Copies(axes={1: 0}, result=0),
    benchmark=RigBenchmark(("model", "max", "batch-1", "channels-last", *OF_FEATURES, "small"), workload),
)
MAXIMUM = OP.variant(
    "max",
    sample_inputs_func=lambda **sizes: sample_inputs(**sizes) | {"mode": "max"},
    supports_gradgrad=False,
    check_cases=[
        roi_case(20, sampling_ratio=3, channels_last=True),
        roi_case(9, sampling_ratio=12, channels_last=True),
    ],
    cuda_work={
        "forward": CudaWork(launches=1, scratch_bytes=3456),
        "backward": CudaWork(launches=2, fills=1, scratch_bytes=31104),
        "deterministic backward": CudaWork(launches=4, fills=1, cub_calls=1, scratch_bytes=73577),
    },
)
