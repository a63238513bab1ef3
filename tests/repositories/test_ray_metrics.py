"""RayIoU of SparseOcc and FlashOCC, and ViDAR's ray errors, on scenes whose scores follow from geometry."""

import json
import textwrap
from pathlib import Path

import numpy as np
import pytest
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories

# Occ3D's grid, in metres, and three of its classes.
CORNER, VOXEL_SIZE, SIDES = np.array([-40, -40, -1]), 0.4, np.array([200, 200, 16])
CAR, MANMADE, FREE = 4, 15, 17
ORIGINS = np.array([[0.9858, 0.013, 1.8402], [-3.1, 7.77, 1.9]], dtype=np.float32)


def walls(car, manmade):
    """Each fills the grid at one x. The first is behind the LiDAR, and the second in front."""
    labels = np.full(SIDES, FREE, dtype=np.uint8)
    labels[car], labels[manmade] = CAR, MANMADE
    return labels


def depths_of_wall(x, origin, rays):
    """Where each ray leaves the first voxel that it meets of a wall in front, in metres, or else NaN."""
    start = (origin - CORNER) / VOXEL_SIZE
    with np.errstate(divide="ignore"):
        reach = (x - start[0]) / rays[:, :1]
        voxels = np.floor(start + reach * rays)
        voxels[:, 0] = x
        leave = ((voxels + (rays >= 0) - start) / rays).min(axis=1)
    meets = (reach[:, 0] > 0) & ((voxels >= 0) & (voxels < SIDES)).all(axis=1)
    return np.where(meets, leave * VOXEL_SIZE, np.nan)


@pytest.mark.parametrize(
    ("name", "module", "function"),
    [
        ("SparseOcc", "loaders.ray_metrics", "main_rayiou"),
        ("FlashOCC", "projects.mmdet3d_plugin.core.evaluation.ray_metrics", "main"),
    ],
)
def test_ray_iou_of_a_wall_that_is_predicted_too_far(clone, tmp_path, name, module, function):
    """The cars are right, with an IoU of 1. The other wall is 1.6 m off, and more for slanted rays."""
    scene = tmp_path / "scene.npz"
    np.savez(scene, truth=walls(60, 130), prediction=walls(60, 134), origins=ORIGINS[None])
    program = Path(__file__).with_name("ray_iou_score.py")
    output = driveops_run(
        program, module, function, scene, cwd=clone(name), path=[CUDA_IS_CPU], stack="mmdet3d-1.0"
    )
    scores = json.loads(output.rpartition("SCORES")[2].splitlines()[0])

    rays = np.load(f"{scene}.rays.npy").astype(np.float64)
    truth, prediction = (
        np.concatenate([depths_of_wall(x, each, rays) for each in ORIGINS]) for x in (130, 134)
    )
    is_scored = ~np.isnan(truth)
    both = is_scored.sum() + (is_scored & ~np.isnan(prediction)).sum()
    right = {metres: (abs(prediction - truth) < metres).sum() for metres in (1, 2, 4)}
    expected = {f"RayIoU@{metres}": (1 + count / (both - count)) / 2 for metres, count in right.items()}
    assert 0.5 == expected["RayIoU@1"] < expected["RayIoU@2"] - 0.1 < expected["RayIoU@4"] - 0.2
    assert scores == pytest.approx(expected | {"RayIoU": np.mean([*expected.values()])}, abs=2e-4)


def test_vidars_ray_errors_of_a_sweep_that_is_a_tenth_too_far(clone):
    program = """
        import runpy, numpy as np
        errors = runpy.run_path("projects/mmdet3d_plugin/bevformer/utils/eval_utils.py")["compute_ray_errors"]
        random = np.random.default_rng(0)
        truth = random.uniform([-30, -30, -2], [30, 30, 2], (2000, 3))
        l1, relative = errors(random.permutation(truth) * 1.1, truth, np.zeros(3), "cpu")
        print("ERRORS", l1 / np.linalg.norm(truth, axis=1).mean(), relative)
    """
    output = driveops_run("-c", textwrap.dedent(program), cwd=clone("ViDAR"), stack="mmdet3d-1.0")
    assert [float(each) for each in output.rpartition("ERRORS")[2].split()[:2]] == pytest.approx([0.1, 0.1])
