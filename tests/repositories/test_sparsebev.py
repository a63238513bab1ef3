"""SparseBEV, unedited: its scripts on a small nuScenes set, and its metric."""

import math
import re

import pytest
from repositories import planners
from repositories.nuscenes_set import write_nuscenes_set
from repositories.planners import run
from repositories.trainings import assert_resumed

pytestmark = pytest.mark.repositories

SAMPLES, FRAMES = 3, 2
CONFIG = "configs/small.py"
HEAD = "model.pts_bbox_head"
IMAGES = {"resize_lim": (0.2, 0.24), "final_dim": (128, 352)}
SHRUNK = {
    "model.img_backbone": {"depth": 18, "zero_init_residual": False},
    "model.img_neck.in_channels": [64, 128, 256, 512],
    HEAD: {"num_query": 64, "query_denoising_groups": 2},
    f"{HEAD}.transformer": {"num_frames": FRAMES, "num_layers": 2},
    f"{HEAD}.bbox_coder.score_threshold": None,  # which seeded weights do not reach
    "data.train.pipeline.1.sweeps_num": FRAMES - 1,
    "data.val.pipeline.1.sweeps_num": FRAMES - 1,
    "data.train.pipeline.5.ida_aug_conf": IMAGES,
    "data.val.pipeline.2.ida_aug_conf": IMAGES,
    "data.workers_per_gpu": 1,
    "batch_size": 1,
    "load_from": None,
    "checkpoint_config.max_keep_ckpts": 2,
    "eval_config.interval": 2,
}
# Its script adds the sweeps to mmdetection3d's infos.
WRITE_INFOS = """
import sys, mmdet3d
sys.path.append(mmdet3d.__path__[0] + "/.mim/tools")
from data_converter.nuscenes_converter import create_nuscenes_infos
create_nuscenes_infos("data/nuscenes", "nuscenes")
"""


@pytest.fixture(scope="module")
def checkout(clone, frames):
    checkout = clone("SparseBEV")
    write_nuscenes_set(checkout / "data/nuscenes", SAMPLES)
    run(checkout, "-c", WRITE_INFOS)
    run(checkout, "gen_sweep_info.py")
    planners.write_config(checkout / CONFIG, "configs/r50_nuimg_704x256.py", SHRUNK)
    return checkout


@pytest.fixture(scope="module")
def checkpoints(checkout):
    train = "train.py", "--config", CONFIG, "--override"
    run(checkout, *train, "total_epochs=1", "debug=True")  # or it asks for the run's name
    (first,) = checkout.glob("outputs/SparseBEV/*/*/epoch_1.pth")
    run(checkout, *train, "total_epochs=2", f"resume_from={first}")
    return first, first.with_name("epoch_2.pth")


def scores(log):
    return {name: float(value) for name, value in re.findall(r"INFO\] - (mA\w+|NDS): (\S+)", log)}


def test_training_resumes_where_it_stopped(checkpoints):
    log = checkpoints[0].with_name("train.log").read_text()
    records = re.findall(r"Epoch \[(\d)/\d\]\[(\d)/\d\] loss: (\S+),", log)
    assert [(int(epoch), int(step)) for epoch, step, _ in records] == [
        (epoch, step + 1) for epoch in (1, 2) for step in range(SAMPLES)
    ]
    assert all(0 < float(loss) < math.inf for *_, loss in records)
    learners = "img_backbone.layer2", "sampling.sampling_offset.weight", "sampling.scale_weights"
    # The first two have a tenth of the rate: Adam moves them by about 1e-5 at most, and decay by 1e-7.
    assert_resumed(*checkpoints, (SAMPLES, 2 * SAMPLES), learners, least_change=3e-6)


def test_its_script_scores_a_checkpoint_as_training_did(checkout, checkpoints):
    found = scores(run(checkout, "val.py", "--config", CONFIG, "--weights", checkpoints[1]))
    planners.assert_detections(checkout / "submission/pts_bbox/results_nusc.json", SAMPLES)
    assert 0 <= found["NDS"] < 1
    assert found == scores(checkpoints[0].with_name("train.log").read_text())


def test_the_model_is_the_same_with_its_sampling_in_torch(checkout, checkpoints):
    # Two samples pass two layers.
    planners.assert_same_on_both_paths(
        checkout,
        "SparseBEV",
        CONFIG,
        checkpoints[1],
        calls={"multi_view_sample": 4},
        plain_calls={"msmv_sampling_pytorch": 4},
        tolerance=1e-5,
    )
