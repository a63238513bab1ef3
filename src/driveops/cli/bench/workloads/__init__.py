"""One module per operator, named after it. It lists its `VARIANTS`, and makes one with `build(variant, rig)`
or, from a LiDAR's `[N, 3]` points, with `build_on_sweep(variant, sweep)`."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from driveops.cli.bench.variants import with_features_as
from driveops.cli.bench.workload import Workload
from driveops.cli.frames import Camera

WORKLOADS = {
    module.name: importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}

_POINTS_OF_A_SMALL_SWEEP = 128


def variants_of(operator: str) -> tuple[str, ...]:
    return *WORKLOADS[operator].VARIANTS, "one-thread"


def build_workload(
    operator: str, variant: str, rig: Sequence[Camera], sweep: Callable[[], Tensor]
) -> Workload:
    torch.manual_seed(0)
    module = WORKLOADS[operator]
    if variant == "one-thread":
        variant = module.VARIANTS[0]
    if not hasattr(module, "build_on_sweep"):
        return with_features_as(variant, module.build(variant, rig))
    points = sweep()
    if variant == "small":
        points, variant = points[torch.randperm(len(points))[:_POINTS_OF_A_SMALL_SWEEP]], module.VARIANTS[0]
    return with_features_as(variant, module.build_on_sweep(variant, points))
