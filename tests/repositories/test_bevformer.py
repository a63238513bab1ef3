"""BEVFormer, unedited, on mmdetection3d 0.17: its scripts on a small nuScenes set, and its metric."""

import json
import math

import numpy as np
import pytest
import torch
from repositories.bevformer_family import HEAD, Experiment, assert_resumed, assert_same_as_plain_torch, shrunk
from repositories.trainings import printed_scores

pytestmark = pytest.mark.repositories

SAMPLES, BOXES = 3, 100  # in a scene, and for a sample
SHRUNK = shrunk(bev=(20, 20), train_scaling="6", test_scaling="2.transforms.0") | {
    f"{HEAD}.num_query": 100,
    f"{HEAD}.transformer.encoder.num_layers": 2,
    f"{HEAD}.bbox_coder.max_num": BOXES,
}
# Only a backbone of bottlenecks takes DCN.
SHRUNK_WITH_DCN = SHRUNK | {
    "model.img_backbone.depth": 50,
    "model.img_backbone.base_channels": 16,
    "load_from": None,
}


@pytest.fixture(scope="module")
def tiny(clone, frames):
    tiny = Experiment(clone("BEVFormer"), "projects/configs/bevformer/bevformer_tiny.py", SHRUNK)
    tiny.prepare("tools/create_data.py", "nuscenes", "--extra-tag=nuscenes", key_frames=SAMPLES)
    return tiny


@pytest.fixture(scope="module")
def trained(tiny):
    tiny.train(1, "--no-validate", workers=1)
    tiny.train(2)
    return tiny


def test_training_resumes_where_it_stopped(trained):
    attention = "attentions.0.sampling_offsets", "deformable_attention.sampling_offsets"
    assert_resumed(trained, SAMPLES, ["loss_cls", "loss_bbox"], ["img_backbone.layer2", *attention])


def test_its_script_scores_a_checkpoint_as_the_validation_did(trained):
    log = trained.run("tools/dist_test.sh", trained.config, trained.checkpoint(2), 1, *trained.cfg_options())
    (file,) = trained.checkout.glob("test/bevformer_tiny/*/pts_bbox/results_nusc.json")
    found = json.loads(file.read_text())["results"]
    assert len(found) == SAMPLES
    for boxes in found.values():
        assert 0 < len(boxes) <= BOXES
        assert np.isfinite([box["translation"] + box["size"] + box["rotation"] for box in boxes]).all()

    (validated,) = trained.checkout.glob("val/**/pts_bbox/results_nusc.json")
    assert json.loads(validated.read_text())["results"] == found
    (validation,) = trained.records("val")
    score = "pts_bbox_NuScenes/NDS"
    assert printed_scores(log)[score] == pytest.approx(validation[score], abs=1e-5)


def test_the_model_is_the_same_with_mmcvs_attention_in_torch(tiny):
    # Three frames pass two encoder layers of two attentions. The last also passes two decoder layers.
    kernels = {"deformable_attention": 3 * 4 + 2, "_deformable_attention_backward": 4 + 2}
    assert_same_as_plain_torch(tiny.program("compare_with_plain_torch"), kernels)


def test_the_metric_gives_the_errors_of_known_detections(tiny):
    scores = tiny.program("score_known_boxes", 0.75)
    expected = {"AP_dist_0.5": 0, "AP_dist_1.0": 1, "trans_err": 0.75, "scale_err": 0, "orient_err": 0}
    assert {name: scores[f"pts_bbox_NuScenes/car_{name}"] for name in expected} == pytest.approx(
        expected, abs=1e-2
    )


def test_the_small_model_trains_its_deformable_convolutions(tiny):
    small = Experiment(tiny.checkout, "projects/configs/bevformer/bevformer_small.py", SHRUNK_WITH_DCN)
    small.train(1)
    assert [0 < record["loss"] < math.inf for record in small.records("train")] == [True] * SAMPLES
    assert len(small.records("val")) == 1
    weights = torch.load(small.checkpoint(1), weights_only=True)["state_dict"]
    offsets = [weight for name, weight in weights.items() if name.endswith("conv_offset.weight")]
    assert len(offsets) == 6 + 3
    assert all(0 < weight.abs().max() < 1e-2 for weight in offsets), "they start at zero"
