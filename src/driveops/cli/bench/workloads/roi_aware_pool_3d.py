import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.bench.libraries import CUDA, from_mmcv, on_contiguous
from driveops.cli.bench.variants import OF_FEATURES, channels
from driveops.cli.bench.workload import Function, Workload
from driveops.cli.bench.workloads._boxes import (
    against_reference,
    from_bottom,
    points_and_proposals,
    scene_sizes,
)
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-8",
    *OF_FEATURES,
    "small",
)

_SIDE, _MAX_POINTS = 14, 127


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    """Part-A2's, in training."""
    sizes, num_channels = scene_sizes(variant, (1, 16_000, 128)), channels(variant, 16)
    return against_reference(
        "roi_aware_pool_3d",
        "{} of {:,} points and {} boxes of 14x14x14 cells, C {}".format(*sizes, num_channels),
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
