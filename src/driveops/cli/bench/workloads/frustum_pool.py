from collections.abc import Sequence
from functools import partial

import driveops
from driveops.cli.bench.variants import OF_FEATURES
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._frustums import Frustums
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-8",
    "channels-last",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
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
