from torch import Tensor

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._points import (
    GRIDS,
    OPERATIONS_PER_CELL,
    describe_grid,
    mmcv_voxelization,
    ten_sweeps,
)

VARIANTS = (
    "fine",
    "pillars",
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
    points, settings = ten_sweeps(sweep), GRIDS[variant]
    return Workload(
        f"{describe_grid(points, variant)}, at most {settings[3]:,} voxels of {settings[2]} points",
        (points,),
        lambda points: driveops.voxelize(points, *settings[:3], max_voxels=settings[3]),
        lambda points: driveops.reference.voxelize(points, *settings[:3], max_voxels=settings[3]),
        operations=len(points) * OPERATIONS_PER_CELL,
        libraries={"mmcv": mmcv_voxelization(*settings)},
        compiles=False,
        tolerance=0,
        common_ground={"mmcv": lambda ours, theirs: ((ours[0], ours[1][:, 1:], ours[2]), theirs)},
    )
