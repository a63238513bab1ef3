from functools import partial
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.libraries import CUDA, import_peer
from driveops.cli.bench.workload import Function, Results, Workload
from driveops.cli.bench.workloads._points import (
    GRIDS,
    OPERATIONS_PER_CELL,
    describe_grid,
    mmcv_voxelization,
    ten_sweeps,
)
from driveops.cli.bench.workloads._sparse import spconv_peer

VARIANTS = (
    "fine",
    "pillars",
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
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
