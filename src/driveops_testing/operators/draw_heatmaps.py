from collections.abc import Sequence
from functools import partial

import torch

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import all_equal, with_outlier
from driveops_testing.opinfo import Copies, ErrorInput, Example, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.variants import batch
from driveops_testing.workloads.workload import Workload


def sample_inputs(batch: int, peaks: int, classes: int, height: int, width: int) -> Arguments:
    """Some centres are off the map, and some radii and labels are to be skipped."""
    return {
        "cells": torch.stack([torch.randint(-3, size + 3, (batch, peaks)) for size in (width, height)], -1),
        "radii": torch.randint(-1, 6, (batch, peaks)),
        "labels": torch.randint(-1, classes + 1, (batch, peaks)),
        "num_classes": classes,
        "map_size": (height, width),
    }


def extremes(n: int) -> Extremes:
    usual = sample_inputs(1, n * n, 3, n, n) | {"labels": torch.arange(n * n)[None] % 3}
    return Extremes(
        usual,
        {
            "all equal": {"cells": all_equal(usual["cells"])},
            "one outlier": {"cells": with_outlier(usual["cells"])},
            "one huge radius": {"radii": with_outlier(usual["radii"], slice(1), 2**40)},
        },
    )


_NUM_PEAKS, _NUM_CLASSES, _SIDE = 100, 10, 180


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """TransFusion on nuScenes. The torch peer draws a window at a time, as the detectors' own code does."""
    shape = (1, 2) if variant == "small" else (batch(variant, 4), _NUM_PEAKS)
    return Workload(
        f"{shape[0]} x {shape[1]} Gaussians, {_NUM_CLASSES} classes, {_SIDE}x{_SIDE} cells",
        (torch.randint(_SIDE, (*shape, 2)), torch.randint(2, 6, shape), torch.randint(_NUM_CLASSES, shape)),
        partial(driveops.draw_heatmaps, num_classes=_NUM_CLASSES, map_size=_SIDE),
        partial(driveops.reference.draw_heatmaps, num_classes=_NUM_CLASSES, map_size=_SIDE),
        operations=shape[0] * shape[1] * 2 * 8**2,
        compiles=False,
    )


OP = OpInfo(
    "draw_heatmaps",
    sample_inputs,
    sizes={"batch": 2, "peaks": 13, "classes": 3, "height": 11, "width": 37},
    large_sizes={"peaks": 600, "height": 90, "width": 70},
    options=({}, {"map_size": 9}),
    exact=True,
    examples=[
        Example(
            "points, one of them twice, one off the map and one of padding",
            {
                "cells": torch.tensor([[[2, 0], [2, 0], [0, 1], [3, 0], [1, 1]]]),
                "radii": torch.zeros(1, 5, dtype=torch.int64),
                "labels": torch.tensor([[0, 0, 1, 0, -1]]),
                "num_classes": 2,
                "map_size": (2, 3),
            },
            result=torch.tensor([[[[0.0, 0, 1], [0, 0, 0]], [[0, 0, 0], [1, 0, 0]]]]),
        )
    ],
    error_inputs=[
        ErrorInput({"radii": torch.zeros(2, 12).long()}, r"radii must be \[B=2, N=13\], got \[2, 12\]"),
        ErrorInput({"labels": torch.zeros(1, 13).long()}, r"labels must be \[B=2, N=13\], got \[1, 13\]"),
        ErrorInput({"num_classes": -1}, "num_classes must be at least 0, got -1"),
        ErrorInput(
            {"map_size": (4, -1)}, r"map_size must be 2 integers, each from 0 to 16777216, got \[4, -1\]"
        ),
        ErrorInput({"map_size": 2**24}, r"map_size must be small enough for a result of under 2\^48 .*"),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={0: 0, 1: 0, 2: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-1", "batch-8", "small"), workload),
)
