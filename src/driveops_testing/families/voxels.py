"""What the three voxelizations share."""

from typing import Any

import torch

from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.families.clouds import cloud_case, positions, uneven_counts
from driveops_testing.opinfo import CheckCase, Extremes, OpInfo

EXTREME_LIMITS = {"one voxel": {"max_voxels": 1}, "no real limit": {"max_voxels": 2**30}}


def voxel_op(name: str, settings: Arguments, **fields: Any) -> OpInfo:
    def sample_inputs(batch: int, points: int, features: int) -> Arguments:
        return {
            "points": positions(batch * points, columns=3 + features),
            "point_counts": uneven_counts(batch, points),
            "voxel_size": (0.5, 0.7, 1.5),
            "point_range": (-1.5, -2.0, -1.0, 2.0, 1.5, 2.0),
            **settings,
        }

    return OpInfo(
        name,
        sample_inputs,
        sizes={"batch": 2, "points": 45, "features": 2},
        large_sizes={"batch": 3, "points": 2500},
        coordinates=("points",),
        optional=("point_counts",),
        takes_clouds=True,
        exact=True,
        **fields,
    )


def voxel_cases(for_batch: Arguments, for_stacked: Arguments) -> list[CheckCase]:
    grid = {"voxel_size": (0.75, 1, 2), "point_range": (-3, -2, -4, 3, 4, 2)}  # whose borders are exact
    return [
        cloud_case({"batch": 2, "points": 70, "features": 0}, grid | for_batch),
        cloud_case({"batch": 3, "points": 100}, grid | for_stacked, point_counts=(270, 0, 30)),
    ]


def voxel_extremes(n: int, own: dict[str, Any], **settings: Any) -> Extremes:
    """4 n * n points in n by n cells."""
    count = 4 * n * n
    usual = {
        "points": torch.rand(count, 4),
        "voxel_size": (1 / n, 1 / n, 1),
        "point_range": (0, 0, 0, 1, 1, 1),
    }
    common: dict[str, Arguments] = equal_and_outlier(usual, "points") | {
        "one cell": {"voxel_size": (1, 1, 1)},
        "2^21 cells a side": {"voxel_size": (2**-21,) * 3},
        "a cloud for each point": {"point_counts": torch.ones(count, dtype=torch.int64)},
    }
    return Extremes(usual | settings, common | own)
