from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops_testing.families.voxels import voxel_cases, voxel_extremes, voxel_op
from driveops_testing.opinfo import Copies, CudaWork, SweepBenchmark
from driveops_testing.workloads.points import (
    GRIDS,
    OPERATIONS_PER_CELL,
    cells,
    describe_grid,
    mmcv_voxelization,
    ten_sweeps,
)
from driveops_testing.workloads.workload import Results, Workload


def workload(variant: str, sweep: Tensor) -> Workload:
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


OP = voxel_op(
    "voxel_coords",
    {},
    cuda_work={"forward": CudaWork(launches=2, scratch_bytes=12)},
    check_cases=voxel_cases({}, {}),
    extremes_func=lambda n: voxel_extremes(n, {}),
    tenfold=Copies(axes={0: 0}, result=0),
    benchmark=SweepBenchmark(("fine", "small"), workload),
)
