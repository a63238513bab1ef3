from collections.abc import Sequence

from torch import Tensor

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
    """The peer is given its cells, while our time includes finding them."""
    frustums = Frustums.of_bevfusion(rig, variant)

    def ours(feats: Tensor, depth: Tensor, cells: Tensor, *calibration: Tensor) -> Tensor:
        return driveops.lift_splat(feats, depth, *calibration, **frustums.settings)

    return Workload(
        frustums.description(),
        (frustums.feats, frustums.depth, frustums.cells(), *frustums.calibration),
        ours,
        lambda feats, depth, cells, *_: frustums.outer_product(feats, depth, cells),
        frustums.operations(),
        backward_reads_inputs=True,
        channel_axis=2,
    )
