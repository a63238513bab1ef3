import runpy
import statistics
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import driveops

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.cpu
@pytest.mark.slow
def test_the_camera_model_learns():
    losses = runpy.run_path(str(EXAMPLES / "camera_to_bev.py"))["train"](num_steps=150)
    assert statistics.mean(losses[-20:]) < 0.6 * statistics.mean(losses[:20])


@pytest.fixture
def lidar():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "lidar_detector.py")))


@pytest.mark.cpu
@pytest.mark.slow
def test_the_lidar_detector_trains_draws_and_saves(lidar, tmp_path, capsys):
    lidar.main(["--steps", "12", "--poses", "2", "--out", str(tmp_path)])
    assert "step   12 of 12" in capsys.readouterr().out
    assert (tmp_path / "boxes.png").read_bytes().startswith(b"\x89PNG")
    points, boxes, labels = lidar.random_pose(lidar.street_scene(), torch.Generator().manual_seed(9))
    model, losses = lidar.Detector(), []
    for state in model.state_dict(), torch.load(tmp_path / "weights.pt"):
        model.load_state_dict(state)
        losses.append(lidar.center_loss(model.network([points]), boxes[None], labels[None]).item())
    assert losses[1] < 0.8 * losses[0]


@pytest.mark.cpu
def test_the_lidar_detector_scores_perfect_maps_as_perfect(lidar):
    """Poses move points and boxes alike, and decoding undoes the targets. The score sees wrong boxes."""
    frame = lidar.street_scene()
    owners = driveops.points_in_boxes(frame.points[None], frame.boxes[None])
    generator, model, maps = torch.Generator().manual_seed(5), lidar.Detector(), []
    for _ in range(4):
        points, boxes, labels = lidar.random_pose(frame, generator)
        assert (driveops.points_in_boxes(points[None], boxes[None]) != owners).sum() < 0.02 * (
            owners >= 0
        ).sum()
        grid = lidar.VOXEL_SIZE, lidar.POINT_RANGE
        targets = driveops.center_targets(boxes[None], labels[None], 3, 64, *grid, stride=lidar.STRIDE)
        codes = torch.zeros(64 * 64, 8).index_put((targets.indices[0, 0],), targets.regression[0, 0])
        maps.append(torch.cat([(targets.heatmaps == 1) * 20.0 - 10, codes.T.view(1, 8, 64, 64)], dim=1))

    def score(change):
        with mock.patch.object(model.network, "forward", side_effect=map(change, maps)):
            return lidar.evaluate(model, frame, num_poses=4, seed=5)

    assert score(lambda each: each) == (1, 1)
    assert score(lambda each: each[:, [1, 0, *range(2, 11)]]) == (3 / 11, 3 / 11)  # cars for vans
    assert score(lambda each: each + (torch.arange(11) == 5).view(11, 1, 1)) == (0, 0)  # a metre too high


@pytest.mark.cpu
@pytest.mark.large
def test_the_lidar_detector_learns(lidar, tmp_path):
    recall, precision = lidar.main(["--out", str(tmp_path)])
    assert min(recall, precision) > 0.9
