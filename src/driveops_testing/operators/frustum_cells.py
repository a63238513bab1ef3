from collections.abc import Sequence
from functools import partial
from typing import Any

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.families.frustums import (
    CHECKED,
    LARGE,
    MATRICES,
    OPTIONAL,
    OPTIONS,
    SIZES,
    frustum_extremes,
    geometry,
)
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, OpInfo, RigBenchmark
from driveops_testing.workloads.frustums import Frustums
from driveops_testing.workloads.workload import Workload


def sample_inputs(height: int, width: int, **sizes: int) -> Arguments:
    return geometry(**sizes) | {"featmap_size": (height, width)}


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """BEVFusion's frustums."""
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


OP = OpInfo(
    "frustum_cells",
    sample_inputs,
    SIZES,
    LARGE | {"bins": 30},
    options=OPTIONS,
    optional=OPTIONAL,
    must_be_finite=MATRICES,
    cuda_work={"forward": CudaWork(launches=2, scratch_bytes=3552)},
    check_cases=[CheckCase(CHECKED, {"rounding": rounding}) for rounding in ("floor", "trunc")],
    extremes_func=lambda n: frustum_extremes(n, {"featmap_size": (4, n)}),
    tenfold=Copies(axes={1: 0, 2: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-8", "small"), workload),
)
