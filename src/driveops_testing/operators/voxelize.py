from functools import partial
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops_testing.families.voxels import EXTREME_LIMITS, voxel_cases, voxel_extremes, voxel_op
from driveops_testing.opinfo import CudaWork, Growth, SweepBenchmark
from driveops_testing.workloads.libraries import CUDA, import_peer
from driveops_testing.workloads.points import (
    GRIDS,
    OPERATIONS_PER_CELL,
    describe_grid,
    mmcv_voxelization,
    ten_sweeps,
)
from driveops_testing.workloads.sparse import spconv_peer
from driveops_testing.workloads.workload import Function, Results, Workload


def workload(variant: str, sweep: Tensor) -> Workload:
    points, settings = ten_sweeps(sweep), GRIDS[variant]

    def point_to_voxel(spconv: Any) -> Function:
        voxel_size, point_range, max_points, max_voxels = settings
        layer: Function = import_peer("spconv.pytorch.utils").PointToVoxel(
            voxel_size, point_range, points.shape[1], max_voxels, max_points, torch.device("cuda")
        )
        return layer

    return Workload(
        f"{describe_grid(points, variant)}, at most {settings[3]:,} voxels of {settings[2]} points",
        (points,),
        lambda points: driveops.voxelize(points, *settings[:3], max_voxels=settings[3]),
        lambda points: driveops.reference.voxelize(points, *settings[:3], max_voxels=settings[3]),
        operations=len(points) * OPERATIONS_PER_CELL,
        libraries={
            "mmcv": mmcv_voxelization(*settings),
            "mmcv, any order": mmcv_voxelization(*settings, False, on=CUDA),
            "spconv, any order": spconv_peer(point_to_voxel, CUDA),
        },
        compiles=False,
        tolerance=0,
        common_ground={
            "mmcv": lambda ours, theirs: ((ours[0], ours[1][:, 1:], ours[2]), theirs),
            **dict.fromkeys(("mmcv, any order", "spconv, any order"), partial(_counts, settings[3])),
        },
    )


def _counts(max_voxels: int, ours: Results, theirs: Results) -> tuple[Results, Results]:
    """In any order, other points stay in a full voxel, and other voxels in a full grid."""
    if len(ours[2]) == max_voxels:
        return [ours[2] > 0], [theirs[2] > 0]
    return [ours[2].sort().values], [theirs[2].sort().values]


OP = voxel_op(
    "voxelize",
    {"max_points": 2, "padded": True},
    options=({}, {"max_points": 9, "max_voxels": 11}),
    variables=("points",),
    supports_gradgrad=True,
    cuda_work={
        "forward": CudaWork(launches=9, fills=1, cub_calls=2, scratch_bytes=6157),
        "backward": CudaWork(launches=2, scratch_bytes=360),
    },
    check_cases=voxel_cases({"padded": False}, {"max_voxels": 40}),
    extremes_func=lambda n: voxel_extremes(n, EXTREME_LIMITS, max_points=8),
    tenfold=Growth.DENSER_SWEEP,
    benchmark=SweepBenchmark(("fine", "pillars", "small"), workload),
)
