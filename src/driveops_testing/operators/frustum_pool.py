from collections.abc import Sequence
from functools import partial

import torch

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.families.frustums import (
    CHECKED,
    LARGE,
    SIZES,
    features,
    front_features,
    frustum_extremes,
)
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.frustums import Frustums
from driveops_testing.workloads.variants import OF_FEATURES
from driveops_testing.workloads.workload import Workload


def sample_inputs(
    batch: int,
    cameras: int,
    channels: int,
    bins: int,
    height: int,
    width: int,
    cells_z: int,
    cells_y: int,
    cells_x: int,
) -> Arguments:
    """Cells change at about every third row, and some are outside the grid."""
    count = cells_z * cells_y * cells_x
    changes = torch.randint(count + 9, (batch, cameras, bins, height, width))
    cells = (changes * (torch.rand(changes.shape) < 0.3)).cumsum(dim=3) + changes[:, :, :, :1]
    return features(batch, cameras, channels, bins, height, width) | {
        "cells": cells % (count + 9) - 9,
        "grid_size": (cells_z, cells_y, cells_x),
    }


def _with_shared_cells(arguments: Arguments) -> Arguments:
    """One sample's cells serve the batch, and most are among the four of the grid."""
    return arguments | {"cells": arguments["cells"][:1] % 5 - 1, "grid_size": (1, 2, 2)}


def extremes(n: int) -> Extremes:
    cells = driveops.frustum_cells(**frustum_extremes(n, {"featmap_size": (4, n)}).usual)
    changes = {
        "all equal": {"cells": torch.zeros(cells.shape).int()},
        "scattered": {"cells": torch.randint(n * n, cells.shape).int()},
    }
    return Extremes(front_features(n) | {"cells": cells, "grid_size": (1, n, n)}, changes, ("feats", "depth"))


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """BEVFusion's. The torch peer is the outer product, then `index_add_`."""
    frustums = Frustums.of_bevfusion(rig, variant)
    return Workload(
        frustums.description(),
        (frustums.feats, frustums.depth, frustums.cells()),
        partial(driveops.frustum_pool, grid_size=frustums.settings["grid_size"]),
        frustums.outer_product,
        frustums.operations(),
        backward_reads_inputs=True,
        channel_axis=2,
    )


OP = OpInfo(
    "frustum_pool",
    sample_inputs,
    sizes=SIZES | {"channels": 6},
    large_sizes=LARGE | {"channels": 24},
    variables=("feats", "depth"),
    channel_axis=2,
    atomics=True,
    cuda_work={
        "forward": CudaWork(launches=4, fills=1, scratch_bytes=22368),
        "backward": CudaWork(launches=4, scratch_bytes=12288),
        "deterministic forward": CudaWork(launches=6, cub_calls=1, scratch_bytes=28553),
    },
    check_cases=[CheckCase(CHECKED | {"channels": count}, edit=_with_shared_cells) for count in (3, 20)],
    extremes_func=extremes,
    tenfold=Copies(axes={0: 0, 1: 0, 2: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-8", "channels-last", *OF_FEATURES, "small"), workload),
)
