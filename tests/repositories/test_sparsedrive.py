"""SparseDrive's stage 2, unedited: its scripts on a small nuScenes set, and its five metrics."""

import math

import numpy as np
import pytest
from repositories import planners
from repositories.nuscenes_set import write_nuscenes_set
from repositories.planners import run

pytestmark = pytest.mark.repositories

SAMPLES, STEPS = 8, 3  # two samples have the six later ones that a plan is scored on
CONFIG = "projects/configs/small.py"
HEAD = "model.head"
IMAGES = {"resize_lim": (0.22, 0.24), "final_dim": (128, 352)}
LAYER = ["gnn", "norm", "deformable", "ffn", "norm", "refine"]
SHRUNK = planners.HALF_FOR_FLASH | {
    "model.img_backbone": {"depth": 18, "pretrained": None},
    "model.img_neck.in_channels": [64, 128, 256, 512],
    f"{HEAD}.det_head.operation_order": [*LAYER[2:], "temp_gnn", *LAYER],
    f"{HEAD}.det_head.instance_bank": {"num_anchor": 300, "num_temp_instances": 200},
    f"{HEAD}.map_head.operation_order": [*LAYER, "temp_gnn", *LAYER],
    f"{HEAD}.map_head.instance_bank": {"num_anchor": 15, "num_temp_instances": 5},
    f"{HEAD}.motion_plan_head.operation_order": ["temp_gnn", "gnn", "norm", "cross_gnn", *LAYER[3:]],
    f"{HEAD}.motion_plan_head.instance_queue.feature_map_scale": (4, 11),
    **{f"data.{split}.data_aug_conf": IMAGES for split in ("train", "val", "test")},
    "data.samples_per_gpu": 1,
    "data.workers_per_gpu": 1,
    # Seeded weights reach none of these.
    "evaluation.eval_mode": {"tracking_threshold": 0, "motion_threshhold": 0},
    **{f"{HEAD}.{name}.cls_threshold_to_reg": 0 for name in ("det_head", "map_head")},
    "load_from": None,
    "checkpoint_config.interval": STEPS,
    "log_config.interval": 1,
}


@pytest.fixture(scope="module")
def checkout(clone, frames):
    checkout = clone("SparseDrive")
    write_nuscenes_set(checkout / "data/nuscenes", SAMPLES, train_scenes=3)  # more boxes than anchors
    folders = "--root-path=./data/nuscenes", "--canbus=./data/nuscenes", "--out-dir=./data/infos"
    run(checkout, "tools/data_converter/nuscenes_converter.py", "nuscenes", *folders, "--extra-tag=nuscenes")
    run(checkout, "tools/kmeans/kmeans_det.py")
    run(checkout, "tools/kmeans/kmeans_map.py")
    # The scripts for these need tracks of all ten classes, and turns to both sides.
    random = np.random.default_rng(0)
    for name, shape in ("motion", (10, 6, 12, 2)), ("plan", (3, 6, 6, 2)):
        np.save(checkout / f"data/kmeans/kmeans_{name}_6.npy", random.normal(size=shape).cumsum(axis=2))
    planners.write_config(checkout / CONFIG, "projects/configs/sparsedrive_small_stage2.py", SHRUNK)
    return checkout


@pytest.fixture(scope="module")
def checkpoints(checkout):
    return planners.train_and_resume(checkout, CONFIG, STEPS)


def test_training_resumes_where_it_stopped(checkpoints):
    losses = "det_loss_box_1", "map_loss_line_1", "motion_loss_cls_0", "loss_dense_depth"
    learners = "img_backbone.layer1.0.conv1", "kps_generator.learnable_fc", "weights_fc", "plan_reg_branch"
    planners.assert_trained_and_resumed(checkpoints, STEPS, losses, learners)


def test_its_script_scores_a_checkpoint(checkout, checkpoints):
    log = run(checkout, "tools/dist_test.sh", CONFIG, checkpoints[1], 1, "--eval", "bbox")
    planners.assert_detections(checkout / "work_dirs/small/results_nusc.json", SAMPLES, "tracking_score")
    scores = planners.printed_scores(log)
    for name in ("NDS", "amota", "mAP_normal", "obj_box_col"):
        assert 0 <= scores[name] < 1, name
    for name in ("car_min_ade_err", "L2"):
        assert 0 < scores[name] < math.inf, name


def test_the_model_is_the_same_with_its_aggregation_in_torch(checkout, checkpoints):
    # Two heads have two layers each. The flash attention between them rounds to float16.
    planners.assert_same_on_both_paths(
        checkout,
        "SparseDrive",
        CONFIG,
        checkpoints[1],
        calls={"deformable_aggregation_forward": 4},
        plain_calls={"feature_sampling": 4},
        tolerance=1e-3,
    )
