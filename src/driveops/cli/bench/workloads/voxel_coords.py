from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.workload import Results, Workload
from driveops.cli.bench.workloads._points import (
    GRIDS,
    OPERATIONS_PER_CELL,
    cells,
    describe_grid,
    mmcv_voxelization,
    ten_sweeps,
)

VARIANTS = (
    "fine",
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
    points, grid = ten_sweeps(sweep), GRIDS[variant][:2]

    def composition(points: Tensor) -> Tensor:
        steps, inside = cells(points, variant)
        return F.pad(steps.flip(1), (1, 0)).where(inside[:, None], -1)

    return Workload(
        describe_grid(points, variant),
        (points,),
        lambda points: driveops.voxel_coords(points, *grid),
        composition,
        operations=len(points) * OPERATIONS_PER_CELL,
        libraries={"mmcv": mmcv_voxelization(*grid, -1, -1)},
        tolerance=0.01,  # torch.compile may round its division differently
        common_ground={"mmcv": _cells_inside},
    )


def _cells_inside(ours: Results, theirs: Results) -> tuple[Results, Results]:
    """On CUDA, mmcv marks a point that is outside in only some of its columns."""
    return [ours[0][:, 1:]], [theirs[0].where((theirs[0] >= 0).all(dim=1, keepdim=True), -1)]
