"""MapTR, unedited, on its own fork of mmdetection3d: its scripts on a small nuScenes set, and its metric."""

import json

import numpy as np
import pytest
from repositories.bevformer_family import HEAD, Experiment, assert_resumed, assert_same_as_plain_torch, shrunk
from repositories.trainings import printed_scores

pytestmark = pytest.mark.repositories

SAMPLES, BATCH, LINES, POINTS = 4, 2, 20, 20
SHRUNK = shrunk(bev=(40, 20), train_scaling="6", test_scaling="2.transforms.0") | {
    f"{HEAD}.num_vec": LINES,
    f"{HEAD}.bbox_coder.max_num": LINES,
    "data.samples_per_gpu": BATCH,
}


@pytest.fixture(scope="module")
def tiny(clone, frames):
    checkout, config = clone("MapTR"), "projects/configs/maptr/maptr_tiny_r50_24e.py"
    tiny = Experiment(checkout, config, SHRUNK, path=(checkout / "mmdetection3d",))
    tiny.prepare("tools/create_data.py", "nuscenes", "--extra-tag=nuscenes", key_frames=SAMPLES)
    return tiny


@pytest.fixture(scope="module")
def trained(tiny):
    tiny.train(1)
    tiny.train(2)  # its config validates after every second epoch
    return tiny


def test_training_resumes_where_it_stopped(trained):
    learners = "img_backbone.layer2", "attention.attention_weights", "attention.value_proj"
    assert_resumed(trained, SAMPLES // BATCH, ["loss_cls", "loss_pts", "loss_dir"], learners)
    (log, _) = sorted(trained.work_dir.glob("*.log"))
    assert "MMDetection3D: 0.17.2" in log.read_text(), "the fork"


def test_its_script_scores_a_checkpoint_as_the_validation_did(trained):
    arguments = trained.config, trained.checkpoint(2), 1, *trained.cfg_options()
    log = trained.run("tools/dist_test_map.sh", *arguments)
    (file,) = trained.checkout.glob("test/*/*/pts_bbox/nuscmap_results.json")
    found = json.loads(file.read_text())["results"]
    lines = np.array([[line["pts"] for line in sample["vectors"]] for sample in found])
    assert lines.shape == (SAMPLES, LINES, POINTS, 2)
    assert (np.abs(lines) <= [15, 30]).all()

    (validated,) = trained.checkout.glob("val/**/pts_bbox/nuscmap_results.json")
    assert json.loads(validated.read_text())["results"] == found
    (validation,) = trained.records("val")
    score = "NuscMap_chamfer/mAP"
    assert printed_scores(log)[score] == pytest.approx(validation[score], abs=1e-5)


def test_the_model_is_the_same_with_both_attentions_in_torch(tiny):
    kernels = {"deformable_attention": 1 + 2, "geometric_kernel_attention": 1}
    kernels |= {f"_{name}_backward": count for name, count in kernels.items()}
    assert_same_as_plain_torch(tiny.program("compare_with_plain_torch"), kernels)


def test_the_metric_gives_the_precision_of_known_lines(tiny):
    scores = tiny.program("score_known_lines", 0.75)
    for kind in ("divider", "boundary"):  # which run ahead, so that the shift is their distance
        precisions = [scores[f"NuscMap_chamfer/{kind}_AP_thr_{metres}"] for metres in (0.5, 1.0, 1.5)]
        assert precisions == pytest.approx([0, 1, 1])
