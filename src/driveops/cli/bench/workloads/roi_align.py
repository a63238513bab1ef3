from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.libraries import from_library, from_mmcv, on_contiguous
from driveops.cli.bench.variants import OF_FEATURES
from driveops.cli.bench.workload import Function, Workload
from driveops.cli.bench.workloads._crops import BINS, SAMPLES, SCALE, crop, describe, map_and_rois, operations
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "max",
    "batch-1",
    "channels-last",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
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
