"""Pointcept's SpUNet and Point Transformer V3, unedited and at full width, on the real nuScenes sweep."""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories

STEPS = Path(__file__).with_name("pointcept_steps.py")
ROAD, MANMADE, VEGETATION = 24, 28, 30  # as nuScenes numbers them

both_models = pytest.mark.parametrize("model", ["SpUNet", "PTv3"])


@pytest.fixture(scope="module")
def nuscenes(frames, tmp_path_factory):
    """The sweep, as Pointcept's preprocessing would list it. It has no labels, so these follow the height."""
    folder = tmp_path_factory.mktemp("nuscenes")
    for part in ("raw", "info"):
        (folder / part).mkdir()
    heights = np.fromfile(shutil.copy(frames / "nuscenes/lidar.bin", folder / "raw"), "<f4")[2::5]
    labels = np.array([ROAD, MANMADE, VEGETATION], np.uint8)[np.digitize(heights, [-1.5, 1])]
    labels.tofile(folder / "raw/labels.bin")
    scene = {"lidar_path": "lidar.bin", "gt_segment_path": "labels.bin", "lidar_token": "sweep"}
    for split, count in ("train", 2), ("val", 1):
        (folder / f"info/nuscenes_infos_10sweeps_{split}.pkl").write_bytes(pickle.dumps([scene] * count))
    return folder


@pytest.fixture(scope="module")
def ours(pointcept, nuscenes):
    driveops_run(STEPS, "train", nuscenes, cwd=pointcept, path=[pointcept])
    return torch.load(nuscenes / "train.pth")


@pytest.fixture(scope="module")
def with_real_spconv(ours, pointcept, nuscenes, real_spconv):
    driveops_run(STEPS, "infer", nuscenes, cwd=pointcept, path=[pointcept, real_spconv])
    return torch.load(nuscenes / "infer.pth")


def test_nothing_is_compiled_and_torch_geometric_keeps_its_own_way(ours):
    assert {"spconv", "torch_scatter", "pointops", "torch_cluster"} <= set(ours["report"])
    assert not ours["torch_geometric uses torch_scatter"]


@both_models
@pytest.mark.parametrize(("batch", "clouds"), [("plain", 2), ("mixed", 1)])
def test_a_training_step_lowers_the_loss_as_its_gradient_predicts(ours, model, batch, clouds):
    step = ours[model][batch]
    assert step["clouds"] == clouds
    assert step["repeated sites"] > 100 if batch == "mixed" else step["repeated sites"] == 0
    assert step["without gradient"] == []
    assert step["fall over predicted"] == pytest.approx(1, abs=0.05)


@both_models
def test_inference_gives_the_output_of_the_real_spconv(ours, with_real_spconv, real_spconv, model):
    assert Path(with_real_spconv["spconv"]).is_relative_to(real_spconv)
    logits, expected = ours[model]["logits"], with_real_spconv[model]["logits"]
    assert logits.shape == (ours[model]["points"], 16)
    assert len(logits) > 20_000
    assert expected.std(dim=0).min() > 0.01  # so the points differ by far more than the tolerance
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)


def test_its_own_script_trains_with_a_worker_and_tests(pointcept, nuscenes, tmp_path):
    """A shallow PTv3, tested at the end. Validation would need a GPU, for `histc` on integers."""
    options = {
        "save_path": tmp_path,
        "enable_wandb": False,
        "seed": 0,
        "evaluate": False,
        "hooks.6.test_last": True,
        "epoch": 1,
        "eval_epoch": 1,
        "batch_size": 2,
        "num_worker": 1,
        "model.backbone.enable_flash": False,
        "model.backbone.enc_patch_size": "(128,128,128,128,128)",
        "model.backbone.dec_patch_size": "(128,128,128,128)",
        "model.backbone.enc_depths": "(1,1,1,1,1)",
        "model.backbone.dec_depths": "(1,1,1,1)",
        "data.test.test_cfg.aug_transform": "[[]]",
    } | {f"data.{split}.data_root": nuscenes for split in ("train", "val", "test")}
    log = driveops_run(
        *("tools/train.py", "--config-file", "configs/nuscenes/semseg-pt-v3m1-0-base.py", "--options"),
        *(f"{name}={value}" for name, value in options.items()),
        cwd=pointcept,
        path=[pointcept, CUDA_IS_CPU],
    )
    assert re.search(r"Train result: loss: \d", log)
    assert re.search(r"Val result: mIoU/mAcc/allAcc \d", log)
    assert (tmp_path / "model/model_last.pth").is_file()
    assert np.load(tmp_path / "result/sweep_pred.npy").size == (nuscenes / "raw/labels.bin").stat().st_size
