"""BEVDet, unedited, on its own fork of mmdetection3d 0.17: its scripts on a small nuScenes set."""

import json
from pathlib import Path

import numpy as np
import pytest
from repositories.bevformer_family import Experiment, assert_resumed
from repositories.nuscenes_classes import relabel_for_all_classes
from repositories.nuscenes_set import write_nuscenes_set
from repositories.trainings import printed_scores

pytestmark = pytest.mark.repositories

SAMPLES, STEPS = 2, 4  # in a scene, and in an epoch, which draws about two samples for each of ten classes
IMAGES = {"input_size": [64, 176], "resize": [-0.01, 0.02], "resize_test": 0.01}
LIFT = "model.img_view_transformer"
SHRUNK = {
    "model.img_backbone.pretrained": None,
    "model.img_backbone.base_channels": 8,
    "model.img_neck.in_channels": [128, 256],
    "model.img_neck.out_channels": 32,
    f"{LIFT}.numC_input": 32,
    f"{LIFT}.numC_Trans": 8,
    "model.img_bev_encoder_backbone.numC_input": 8,
    "model.img_bev_encoder_neck.in_channels": 8 * 8 + 8 * 2,
    "model.img_bev_encoder_neck.out_channels": 8,
    "model.pts_bbox_head.in_channels": 8,
    "model.pts_bbox_head.share_conv_channel": 8,
    "model.pts_bbox_head.separate_head.head_conv": 8,
    "model.pts_bbox_head.bbox_coder.score_threshold": 0.0,
    "model.test_cfg.pts.score_threshold": 0.0,
    "data.samples_per_gpu": 5,
    "data.workers_per_gpu": 1,
    "lr_config.warmup": None,
    "optimizer_config.grad_clip._delete_": True,
    "optimizer_config.grad_clip.max_norm": 1e9,  # which has the norm logged
    "evaluation.interval": 1,
    "evaluation.jsonfile_prefix": "validated",
    "log_config.interval": 1,
} | {
    f"{owner}.data_config.{name}": value
    for owner in (LIFT, *(f"data.{part}.pipeline.0" for part in ("train.dataset", "val", "test")))
    for name, value in IMAGES.items()
}


@pytest.fixture(scope="module")
def bevdet(clone, frames):
    bevdet = Experiment(clone("BEVDet"), "configs/bevdet/bevdet-r50.py", SHRUNK)
    write_nuscenes_set(bevdet.checkout / "data/nuscenes", SAMPLES)
    relabel_for_all_classes(bevdet.checkout / "data/nuscenes")
    folders = [f"--{name}=./data/nuscenes" for name in ("root-path", "out-dir")]
    bevdet.run("tools/create_data.py", "nuscenes", *folders, "--extra-tag=nuscenes")
    return bevdet


@pytest.fixture(scope="module")
def trained(bevdet):
    bevdet.train(1, "--no-validate")
    bevdet.train(2)
    return bevdet


def detections(experiment, folder):
    return json.loads((experiment.checkout / folder / "pts_bbox/results_nusc.json").read_text())["results"]


def test_training_resumes_where_it_stopped(trained):
    learners = ["img_backbone.conv1.weight", "depthnet.weight", "shared_conv.conv.weight"]
    assert_resumed(trained, STEPS, ["task0.loss_heatmap", "task0.loss_xy"], learners)


def test_its_script_scores_a_checkpoint_as_the_validation_did(trained):
    options = trained.cfg_options(**{"evaluation.jsonfile_prefix": "found"})
    scores = printed_scores(
        trained.run("tools/test.py", trained.config, trained.checkpoint(2), "--eval=mAP", *options)
    )
    found = detections(trained, "found")
    assert len(found) == SAMPLES
    for boxes in found.values():
        assert len(boxes) > 0
        assert np.isfinite([box["translation"] + box["size"] + box["rotation"] for box in boxes]).all()
    assert found == detections(trained, "validated")
    (validation,) = trained.records("val")
    score = "pts_bbox_NuScenes/NDS"
    assert scores[score] == pytest.approx(validation[score], abs=1e-4)


def test_the_model_is_the_same_with_its_own_pooling_in_torch(bevdet):
    log = bevdet.run(Path(__file__).with_name("bevdet_pooling.py"), bevdet.config, json.dumps(SHRUNK))
    errors = json.loads(log.rpartition("result: ")[2].splitlines()[0])
    # Its sum runs over all points in float32, so it is the less exact of the two.
    assert 0 < errors["map"] < 1e-3
    assert errors["loss"] < 1e-4
    assert errors["gradient"] < 5e-2
