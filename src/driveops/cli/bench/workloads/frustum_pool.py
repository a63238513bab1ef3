from collections.abc import Sequence

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._frustums import Frustums
from driveops.cli.frames import Camera

VARIANTS = ("model", "small")


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    frustums = Frustums.of_bevfusion(rig, variant)
    return Workload(
        frustums.description(),
        (frustums.feats, frustums.depth, frustums.cells()),
        lambda *inputs: driveops.frustum_pool(*inputs, frustums.settings["grid_size"]),
        frustums.outer_product,
        frustums.operations(),
        backward_reads_inputs=True,
    )
