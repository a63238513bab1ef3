"""Panoptic-FlashOCC, unedited: its scripts train, resume, infer and score on a small nuScenes set."""

import math
import pickle
import re

import numpy as np
import pytest
import torch
from repositories.nuscenes_set import write_nuscenes_set
from repositories.programs import CUDA_IS_CPU, driveops_run
from repositories.trainings import logged_records

pytestmark = pytest.mark.repositories

CONFIG = "projects/configs/panoptic-flashocc/panoptic-flashocc-r50-depth-tiny-pano.py"
SAMPLES = 2  # in a scene, and so the steps of an epoch
CAR, ROAD, FREE, FIRST_INSTANCE = 4, 11, 17, 18
IMAGES = {"input_size": [64, 176], "resize": [-0.01, 0.02]}
LIFT, CENTRES = "model.img_view_transformer", "model.aux_centerness_head"
SHRUNK = {
    "load_from": None,
    "model.img_backbone.pretrained": None,
    "model.img_backbone.base_channels": 8,
    "model.img_neck.in_channels": [128, 256],
    "model.img_neck.out_channels": 16,
    f"{LIFT}.input_size": IMAGES["input_size"],
    f"{LIFT}.in_channels": 16,
    f"{LIFT}.out_channels": 8,
    f"{LIFT}.depthnet_cfg.aspp_mid_channels": 8,
    "model.img_bev_encoder_backbone.numC_input": 8,
    "model.img_bev_encoder_backbone.num_channels": [8, 8, 8],
    "model.img_bev_encoder_neck.in_channels": 16,
    "model.img_bev_encoder_neck.out_channels": 8,
    f"{CENTRES}.in_channels": 8,
    f"{CENTRES}.share_conv_channel": 8,
    f"{CENTRES}.separate_head.head_conv": 8,
    f"{CENTRES}.bbox_coder.score_threshold": 0.0,
    "model.occ_head.in_dim": 8,
    "model.occ_head.out_dim": 8,
    "data.samples_per_gpu": 1,
    "data.workers_per_gpu": 0,
    "data.test_dataloader.workers_per_gpu": 0,
    "lr_config.warmup": None,
    "log_config.interval": 1,
} | {
    f"data.{part}.pipeline.0.data_config.{name}": value
    for part in ("train", "test")
    for name, value in IMAGES.items()
}
LINK_CONFIGS = "import mmdet3d, os; os.symlink(mmdet3d.__path__[0] + '/.mim', 'mmdetection3d')"


def run(checkout, *arguments):
    return driveops_run(*arguments, cwd=checkout, path=[CUDA_IS_CPU, checkout], stack="mmdet3d-1.0")


def cfg_options(more=()):
    return "--cfg-options", *(
        f"{key}={value}".replace(" ", "") for key, value in (SHRUNK | dict(more)).items()
    )


def write_occupancy(folder):
    """Occ3D's labels for a road with one car on it."""
    semantics = np.full((200, 200, 16), FREE, dtype=np.uint8)
    semantics[:, :, 2], semantics[120:131, 98:103, 3:7] = ROAD, CAR
    instances, seen = np.where(semantics == CAR, FIRST_INSTANCE, semantics), np.ones_like(semantics)
    folder.mkdir(parents=True)
    np.savez_compressed(
        folder / "labels.npz", semantics=semantics, instances=instances, mask_lidar=seen, mask_camera=seen
    )


@pytest.fixture(scope="module")
def trained(clone, frames):
    checkout = clone("FlashOCC")
    data = checkout / "data/nuscenes"
    write_nuscenes_set(data, SAMPLES)
    run(checkout, "-c", LINK_CONFIGS)
    run(checkout, "tools/create_data_bevdet.py")
    for part in "train", "val":
        for info in pickle.loads((data / f"bevdetv2-nuscenes_infos_{part}.pkl").read_bytes())["infos"]:
            write_occupancy(checkout / info["occ_path"])
    (data / "occ3d_panoptic").symlink_to("gts")
    for epoch, resume in (1, []), (2, ["--resume-from=work/epoch_1.pth"]):
        flags = "--work-dir=work", "--seed=0", *resume
        run(checkout, "tools/train.py", CONFIG, *flags, *cfg_options({"runner.max_epochs": epoch}))
    return checkout


def test_training_resumes_where_it_stopped(trained):
    records = logged_records(trained / "work", "train")
    assert [record["epoch"] for record in records] == [1] * SAMPLES + [2] * SAMPLES
    for name in "loss", "loss_depth", "loss_occ", "task0.loss_heatmap", "grad_norm":
        assert all(0 < record[name] < math.inf for record in records), name

    first, second = (torch.load(trained / f"work/epoch_{epoch}.pth") for epoch in (1, 2))
    assert {int(state["step"]) for state in second["optimizer"]["state"].values()} == {2 * SAMPLES}
    # Only `bev_pool_v2` takes a gradient to the second.
    for part in "img_backbone.conv1", "img_view_transformer.depth_net.context_conv", "occ_head.predicter.0":
        change = second["state_dict"][f"{part}.weight"] - first["state_dict"][f"{part}.weight"]
        assert 5e-5 < change.abs().max() < 1e-2, part


def test_its_script_assigns_instances_and_scores_them(trained):
    """Four steps teach it no car, so biases put a layer of cars on the road, and make each centre a car's."""
    checkpoint, layers = (
        torch.load(trained / "work/epoch_2.pth"),
        torch.tensor([FREE] * 2 + [ROAD, CAR] + [FREE] * 12),
    )
    checkpoint["state_dict"]["occ_head.predicter.2.bias"].view(16, 18)[range(16), layers] += 100
    checkpoint["state_dict"]["aux_centerness_head.task_heads.0.heatmap.1.bias"][1:] -= 100
    torch.save(checkpoint, trained / "biased.pth")
    flags = "--eval=ray-iou", "--out=found.pkl"
    log = run(trained, "tools/test.py", CONFIG, "biased.pth", *flags, *cfg_options())
    scores = dict(re.findall(r"'(Ray\w+)': (?:np\.float\d+\()?([-+.\de]+)", log))
    assert scores.keys() == {"RayIoU", "RayPQ"}
    assert all(0 <= float(score) < 1 for score in scores.values())

    results = pickle.loads((trained / "found.pkl").read_bytes())
    assert len(results) == SAMPLES
    for result in results:
        labels, instances = result["pred_occ"], result["pano_inst"]
        assert torch.equal(labels.long(), layers.expand(200, 200, 16))
        assert torch.equal(instances[labels != CAR].long(), labels[labels != CAR].long())
        assert instances[labels == CAR].min() >= FIRST_INSTANCE
        assert len(instances[labels == CAR].unique()) > 10
