import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.families.boxes import scene, scene_extremes
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.boxes import against_reference, from_bottom, points_and_proposals, scene_sizes
from driveops_testing.workloads.libraries import CUDA, from_mmcv, on_contiguous
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Function, Workload


def sample_inputs(
    batch: int, points: int, boxes: int, channels: int, cells_x: int, cells_y: int, cells_z: int
) -> Arguments:
    return {
        "features": torch.randn(batch, points, channels, dtype=torch.float64),
        **scene(batch, points, boxes),
        "output_size": (cells_x, cells_y, cells_z),
    }


def extremes(n: int) -> Extremes:
    common = scene_extremes(n, features=torch.randn(1, n * n, 16), output_size=4)
    limits = {"one cell": {"output_size": 1}, "no real limit": {"max_points": 2**30}}
    return Extremes(common.usual, {**common.changes, **limits}, ("features",))


_CHECKED = {"points": 700, "boxes": 35, "channels": 20, "cells_x": 3, "cells_y": 2, "cells_z": 1}


_SIDE, _MAX_POINTS = 14, 127


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """Part-A2's, in training."""
    sizes, num_channels = scene_sizes(variant, (1, 16_000, 128)), channels(variant, 16)
    return against_reference(
        "roi_aware_pool_3d",
        "batch {}, {:,} points and {} boxes of 14x14x14 cells, C {}".format(*sizes, num_channels),
        (torch.randn(*sizes[:2], num_channels, requires_grad=True), *points_and_proposals(*sizes)),
        {"output_size": _SIDE, "max_points": _MAX_POINTS},
        operations=math.prod(sizes) * 6,
        libraries={"mmcv": from_mmcv("RoIAwarePool3d", _as_ours, CUDA)},
        own_inputs={"mmcv": lambda features, points, boxes: (features, points, from_bottom(boxes))},
        compiles=False,
        tolerance=0.05,
    )


def _as_ours(layer_type: Function) -> Function:
    """It takes one sample a call, and keeps a cell's count in one of its slots."""
    layer = layer_type(_SIDE, _MAX_POINTS + 1)

    def pool(features: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
        pooled: list[Tensor] = list(map(layer, boxes, points, features))
        return pooled[0][None] if len(pooled) == 1 else torch.stack(pooled)

    return on_contiguous(pool)


OP = OpInfo(
    "roi_aware_pool_3d",
    sample_inputs,
    sizes={"batch": 2, "points": 150, "boxes": 9, "channels": 5, "cells_x": 4, "cells_y": 3, "cells_z": 2},
    large_sizes={"points": 2000, "boxes": 40, "channels": 70},
    variables=("features",),
    options=(
        {},
        {"mode": "mean", "max_points": -1},
        {"output_size": 2, "max_points": 2},
        {"mode": "mean", "max_points": 2},
    ),
    coordinates=("points", "boxes"),
    channel_axis=-1,
    nonzero_sizes=("cells_x", "cells_y", "cells_z"),
    cuda_work={
        "forward": CudaWork(launches=2, fills=1, scratch_bytes=5760),
        "backward": CudaWork(launches=3, scratch_bytes=19584),
    },
    check_cases=[CheckCase(_CHECKED), CheckCase(_CHECKED, {"mode": "mean", "max_points": 3})],
    extremes_func=extremes,
    tenfold=Copies(axes={2: 1}, result=1),
    benchmark=RigBenchmark(("model", "batch-8", *OF_FEATURES, "small"), workload),
)
