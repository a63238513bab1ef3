import torch
from torch import Tensor

import driveops
from driveops_testing.families.voxels import EXTREME_LIMITS, voxel_cases, voxel_extremes, voxel_op
from driveops_testing.opinfo import CudaWork, Growth, SweepBenchmark
from driveops_testing.workloads.points import GRIDS, OPERATIONS_PER_CELL, cells, describe_grid, ten_sweeps
from driveops_testing.workloads.workload import Results, Workload


def workload(variant: str, sweep: Tensor) -> Workload:
    points = ten_sweeps(sweep)

    def composition(points: Tensor) -> tuple[Tensor, ...]:
        """It is spared the work of putting its voxels in the order of their first points."""
        steps, inside = cells(points, variant)
        x, y, z = steps.unbind(dim=1)
        keys = ((z << 22) | (y << 11) | x).where(inside, -1)  # the grids have under 2^11 cells a side
        keys, indices, num_points = keys.unique(return_inverse=True, return_counts=True)
        first = int(keys[0] < 0)
        coords = torch.stack([torch.zeros_like(keys), keys >> 22, (keys >> 11) & 2047, keys & 2047], dim=1)
        return indices - first, coords[first:], num_points[first:]

    return Workload(
        describe_grid(points, variant),
        (points,),
        lambda points: driveops.voxelize_dynamic(points, *GRIDS[variant][:2]),
        composition,
        operations=len(points) * OPERATIONS_PER_CELL,
        compiles=False,
        tolerance=0,
        common_ground={"torch": lambda ours, theirs: (_by_point(*ours), _by_point(*theirs))},
    )


def _by_point(indices: Tensor, coords: Tensor, num_points: Tensor) -> Results:
    kept = indices[indices >= 0]
    return indices >= 0, coords[kept], num_points[kept]


OP = voxel_op(
    "voxelize_dynamic",
    {"padded": True},
    options=({}, {"max_voxels": 11}),
    cuda_work={"forward": CudaWork(launches=7, cub_calls=1, scratch_bytes=2564)},
    check_cases=voxel_cases({"padded": False}, {"max_voxels": 40}),
    extremes_func=lambda n: voxel_extremes(n, EXTREME_LIMITS),
    tenfold=Growth.DENSER_SWEEP,
    benchmark=SweepBenchmark(("fine", "pillars", "small"), workload),
)
