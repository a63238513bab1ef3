"""Both real frames, against mmcv and brute force. The nuScenes sweep has thousands of duplicate points."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import assert_identical

import driveops
from driveops import reference
from driveops.cli.frames import street_scene

FRAMES = Path(__file__).parents[3] / "shared/frames"

# Voxel size, range, max_points and max_voxels of mmdetection3d's models. The last two reach their limit.
GRIDS = [
    ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 10, 120000),
    ((0.25, 0.25, 8), (-50, -50, -5, 50, 50, 3), 64, 30000),
    ((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 32, 16000),
    ((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5, 4000),
    ((0.1, 0.1, 0.2), (-51.2, -51.2, -5, 51.2, 51.2, 3), 10, 5000),
]


def read_sweep(name):
    """With all its columns."""
    columns = json.loads((FRAMES / name / "frame.json").read_bytes())["lidar"]["columns"]
    return torch.from_numpy(np.fromfile(FRAMES / name / "lidar.bin", "<f4").reshape(-1, columns))


@pytest.mark.mmcv
@pytest.mark.parametrize(
    "name", ["generated", *(pytest.param(name, marks=pytest.mark.frames) for name in ("nuscenes", "kitti"))]
)
@pytest.mark.usefixtures("variant")
def test_voxels_are_mmcvs_bit_for_bit(name):
    from mmcv.ops import voxelization

    sweep = street_scene().points if name == "generated" else read_sweep(name)
    for size, extent, *limits in GRIDS:
        voxels, coords, num_points = driveops.voxelize(sweep, size, extent, limits[0], max_voxels=limits[1])
        expected = voxelization(sweep, size, extent, *limits)
        assert_identical(
            (voxels.view(torch.int32), coords[:, 1:], num_points),
            (expected[0].view(torch.int32), *expected[1:]),
        )
        assert_identical(
            driveops.voxel_coords(sweep, size, extent)[:, 1:], voxelization(sweep, size, extent, -1, -1)
        )


@pytest.mark.frames
@pytest.mark.parametrize("name", ["nuscenes", "kitti"])
def test_sampling_and_searches_equal_brute_force(name):
    points = read_sweep(name)[:, :3]
    assert name == "kitti" or len(points) - len(points.unique(dim=0)) > 1000
    samples = driveops.furthest_point_sample(points, 4096)
    assert_identical(samples, reference.furthest_point_sample(points, 4096))

    queries = torch.cat([points[::37], points[samples[:200]]])  # where it is dense, and where it is sparse
    rotations = torch.linalg.qr(torch.randn(len(queries), 3, 3)).Q
    for operator, *settings in [
        ("knn", 16),
        ("ball_query", 0.4, 32),
        ("radius_pairs", 0.3),
        ("cylinder_query", rotations, 0.5, (-1, 2), 16),
    ]:
        actual, expected = (
            getattr(module, operator)(points, queries, *settings) for module in (driveops, reference)
        )
        assert_identical(actual, expected)
