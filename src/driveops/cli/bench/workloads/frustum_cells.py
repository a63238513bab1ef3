from collections.abc import Sequence
from functools import partial
from typing import Any

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._frustums import Frustums
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-8",
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    frustums = Frustums.of_bevfusion(rig, variant)
    settings: dict[str, Any] = frustums.settings | {"featmap_size": tuple(frustums.depth.shape[3:])}
    return Workload(
        frustums.description(),
        frustums.calibration,
        partial(driveops.frustum_cells, **settings),
        partial(driveops.reference.frustum_cells, **settings),
        operations=frustums.depth.numel() * 26,
        tolerance=0.02,
    )
