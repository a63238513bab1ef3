"""GaussianFormer and GaussianFormer-2, unedited and with nothing of them installed, on the real frame."""

import functools
import json
import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from repositories.programs import CUDA_IS_CPU, driveops_run
from scipy.spatial.transform import Rotation

pytestmark = pytest.mark.repositories

ROAD, MANMADE = 11, 15

SHRUNK = """
_base_ = "config/{base}.py"
data_aug_conf = dict(resize_lim=(0.16, 0.16), final_dim=(128, 256))
train_dataset_config = dict(data_aug_conf=data_aug_conf)
val_dataset_config = dict(data_aug_conf=data_aug_conf)
train_loader = dict(num_workers=0)
val_loader = dict(num_workers=0)
load_from, max_epochs, print_freq, warmup_iters, eval_every_epochs = None, {epochs}, 1, 0, 99
backbone = dict(depth=50, stem_channels=8, base_channels=8)
widths = [32, 64, 128, 256]
model = dict(img_backbone=backbone, img_neck=dict(in_channels=widths), lifter=dict(num_anchor=600))
"""
SECOND_VERSION = """
model["lifter"].update(
    random_samples=200,
    pretrained_path=None,
    initializer=dict(img_backbone_config=backbone, neck_confifg=dict(in_channels=widths)),
)
"""
RADII_PER_AXIS = 'model["head"] = dict(use_localaggprob_fast=True)'
# Each model's config, what is added to shrink it, and its extension.
MODELS = {
    "solid": ("nuscenes_gs25600_solid", "", "local_aggregate"),
    "prob": ("prob/nuscenes_gs6400", SECOND_VERSION, "local_aggregate_prob"),
    "prob_fast": ("prob/nuscenes_gs6400", SECOND_VERSION + RADII_PER_AXIS, "local_aggregate_prob_fast"),
}


def _pose(matrix):
    x, y, z, w = Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()
    return {"translation": matrix[:3, 3].tolist(), "rotation": [w, x, y, z]}


def _write_data(data, folder):
    """The infos that its authors offer for download, and labels in SurroundOcc's form from the sweep."""
    frame, origin = json.loads((folder / "frame.json").read_text()), _pose(np.eye(4))
    sensors = {"LIDAR_TOP": {"filename": frame["lidar"]["file"], "calib": origin, "pose": origin}}
    for camera in frame["cameras"]:
        calibration = _pose(np.linalg.inv(camera["lidar2cam"])) | {"camera_intrinsic": camera["cam2img"]}
        sensors[camera["name"]] = {"filename": camera["image"], "calib": calibration, "pose": origin}
    for name in "nuscenes_cam", "surroundocc/samples":
        (data / name).mkdir(parents=True)
    (data / "nuscenes").symlink_to(folder)
    infos = {"infos": {"scene": [{"timestamp": 0, "data": sensors}]}, "metadata": [("scene", 0)]}
    for split in "train", "val":
        (data / f"nuscenes_cam/nuscenes_infos_{split}_sweeps_occ.pkl").write_bytes(pickle.dumps(infos))

    points = np.fromfile(folder / frame["lidar"]["file"], np.float32).reshape(-1, frame["lidar"]["columns"])
    voxels = np.unique(np.floor((points[:, :3] - [-50, -50, -5]) / 0.5).astype(int), axis=0)
    voxels = voxels[((voxels >= 0) & (voxels < [200, 200, 16])).all(axis=1)]
    labels = np.column_stack([voxels, np.where(voxels[:, 2] < 7, ROAD, MANMADE)])
    np.save(data / f"surroundocc/samples/{frame['lidar']['file']}.npy", labels)
    return len(labels)


@pytest.fixture(scope="module")
def checkout(clone):
    return clone("GaussianFormer")


@pytest.fixture(scope="module")
def occupied_voxels(checkout, frames):
    return _write_data(checkout / "data", frames / "nuscenes")


def run(checkout, script, *arguments):
    return driveops_run("--report", script, *arguments, cwd=checkout, path=[CUDA_IS_CPU, checkout])


def run_script(checkout, script, name, epochs=1):
    """An epoch is one step. Both scripts go on from the latest checkpoint in the folder."""
    base, additions, _ = MODELS[name]
    (checkout / f"{name}.py").write_text(SHRUNK.format(base=base, epochs=epochs) + additions)
    return run(checkout, script, "--py-config", f"{name}.py", "--work-dir", f"out/{name}")


def losses_and_norms(log):
    return [tuple(map(float, pair)) for pair in re.findall(r"Loss: (\S+) \(\S+\), grad_norm: (\S+),", log)]


@pytest.fixture(scope="module")
def train(checkout, occupied_voxels):
    """Takes a model's first step, once, and gives the log."""
    return functools.cache(lambda name: run_script(checkout, "train.py", name))


@pytest.mark.parametrize("name", MODELS)
def test_it_trains_on_our_kernels(train, name):
    log = train(name)
    ((loss, norm),) = losses_and_norms(log)
    assert 0 < loss < 200
    assert 0 < norm < math.inf
    for module in f"{MODELS[name][2]}._C", "ops.deformable_aggregation_ext":
        assert f"{module}: Supplies" in log
    assert "spconv: Stands in" in log


def test_eval_scores_the_frame(checkout, occupied_voxels, train):
    """Of GaussianFormer-2, since after one step the first version predicts only empty space."""
    train("prob")
    log = run_script(checkout, "eval.py", "prob")
    assert "successfully resumed" in log
    seen, correct, predicted = (int(last) for last in re.findall(r"(\d+)\],\s+dtype=torch.int32", log))
    assert 0 < correct <= seen == occupied_voxels
    iou = float(re.search(r"mIoU: \S+, iou2: (\S+)", log)[1])
    assert iou == pytest.approx(100 * correct / (seen + predicted - correct), rel=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_torch_gives_the_same_output(checkout, train, name):
    train(name)
    script = Path(__file__).with_name("gaussianformer_forms.py")
    log = run(checkout, script, f"{name}.py", f"out/{name}/epoch_1.pth")
    report = json.loads(re.search(r'\{"shape".*\}', log)[0])
    assert report.pop("shape") == [200 * 200 * 16, 18]
    assert report.pop("other images") > 0.1
    assert report.pop("aggregation") < 1e-3
    assert all(value < 1e-5 for value in report.values()), report


def test_training_resumes(checkout, train):
    name = "solid"
    train(name)
    ((loss, _),) = losses_and_norms(run_script(checkout, "train.py", name, epochs=2))
    assert 0 < loss < 200
    first, second = (torch.load(checkout / f"out/{name}/epoch_{epoch}.pth") for epoch in (1, 2))
    assert {int(state["step"]) for state in second["optimizer"]["state"].values()} == {2}
    for part in "img_backbone.layer3.0.conv2.weight", "weights_fc.weight", "layers.0.weight":
        names = [
            each for each in first["state_dict"] if each.endswith(part) and not each.startswith("lifter")
        ]
        assert names
        for each in names:
            assert second["state_dict"][each].isfinite().all()
            assert not torch.equal(first["state_dict"][each], second["state_dict"][each]), each
