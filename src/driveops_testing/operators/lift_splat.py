from collections.abc import Sequence

from torch import Tensor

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
    features,
    front_features,
    frustum_extremes,
    geometry,
)
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, OpInfo, RigBenchmark
from driveops_testing.workloads.frustums import Frustums
from driveops_testing.workloads.variants import OF_FEATURES
from driveops_testing.workloads.workload import Workload


def sample_inputs(
    batch: int, cameras: int, channels: int, bins: int, height: int, width: int, **grid: int
) -> Arguments:
    return features(batch, cameras, channels, bins, height, width) | geometry(batch, cameras, bins, **grid)


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """BEVFusion's. The peer is given its cells, while our time includes finding them."""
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


OP = OpInfo(
    "lift_splat",
    sample_inputs,
    sizes=SIZES | {"channels": 6},
    large_sizes=LARGE | {"channels": 24},
    variables=("feats", "depth"),
    options=OPTIONS,
    channel_axis=2,
    atomics=True,
    optional=OPTIONAL,
    must_be_finite=MATRICES,
    cuda_work={
        "forward": CudaWork(launches=6, fills=1, scratch_bytes=25728),
        "backward": CudaWork(launches=4, scratch_bytes=12288),
        "deterministic forward": CudaWork(launches=8, cub_calls=1, scratch_bytes=31913),
    },
    check_cases=[CheckCase(CHECKED | {"channels": count}) for count in (3, 20)],
    extremes_func=lambda n: frustum_extremes(n, front_features(n), ("feats", "depth")),
    tenfold=Copies(axes={0: 0, 1: 0, 4: 0, 5: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-8", "channels-last", *OF_FEATURES, "small"), workload),
)
