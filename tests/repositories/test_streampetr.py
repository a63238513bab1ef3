"""StreamPETR with flash attention, unedited: its scripts on a small nuScenes set, and its metric."""

import pytest
from repositories import planners
from repositories.nuscenes_set import write_nuscenes_set
from repositories.planners import run

pytestmark = pytest.mark.repositories

SAMPLES = STEPS = 4
CONFIG = "projects/configs/small.py"
HEAD = "model.pts_bbox_head"
IMAGES = {"resize_lim": (0.2, 0.24), "final_dim": (128, 352)}
SHRUNK = planners.HALF_FOR_FLASH | {
    "model.img_backbone": {"depth": 18, "pretrained": None, "zero_init_residual": False},
    "model.img_neck.in_channels": [256, 512],
    HEAD: {"num_query": 48, "memory_len": 64, "topk_proposals": 16, "num_propagated": 16, "scalar": 2},
    f"{HEAD}.transformer.decoder.num_layers": 2,
    "data.train.pipeline.4.data_aug_conf": IMAGES,
    "data.val.pipeline.1.data_aug_conf": IMAGES,
    "data.test.pipeline.1.data_aug_conf": IMAGES,
    "data.samples_per_gpu": 1,
    "data.workers_per_gpu": 1,
    "checkpoint_config.interval": STEPS,
    "log_config.interval": 1,
}
LINK_CONFIGS = "import mmdet3d, os; os.symlink(mmdet3d.__path__[0] + '/.mim', 'mmdetection3d')"


@pytest.fixture(scope="module")
def checkout(clone, frames):
    checkout = clone("StreamPETR")
    write_nuscenes_set(checkout / "data/nuscenes", SAMPLES)
    run(checkout, "-c", LINK_CONFIGS)
    run(checkout, "tools/create_data_nusc.py", "--root-path=./data/nuscenes", "--version=v1.0")
    original = "projects/configs/StreamPETR/stream_petr_r50_flash_704_bs2_seq_24e.py"
    planners.write_config(checkout / CONFIG, original, SHRUNK)
    return checkout


@pytest.fixture(scope="module")
def checkpoints(checkout):
    return planners.train_and_resume(checkout, CONFIG, STEPS)


def test_training_resumes_where_it_stopped(checkpoints):
    losses = "frame_0_loss_cls", "frame_0_loss_bbox", "frame_0_dn_loss_bbox", "frame_0_enc_loss_bbox"
    learners = "img_backbone.layer1", "attentions.1.attn.in_proj_weight", "reg_branches"
    planners.assert_trained_and_resumed(checkpoints, STEPS, losses, learners)


def test_its_script_scores_a_checkpoint(checkout, checkpoints):
    log = run(checkout, "tools/dist_test.sh", CONFIG, checkpoints[1], 1, "--eval", "bbox")
    (submission,) = checkout.glob("test/small/*/pts_bbox/results_nusc.json")
    planners.assert_detections(submission, SAMPLES)
    assert 0 <= planners.printed_scores(log)["NDS"] < 1


def test_the_model_is_the_same_without_flash_attention(checkout, checkpoints):
    # Each of the two layers attends to the queries, and then to the images.
    planners.assert_same_on_both_paths(
        checkout,
        "StreamPETR",
        CONFIG,
        checkpoints[1],
        calls={"multi_head_attention_forward": 2, "flash_attn_unpadded_kvpacked_func": 2},
        plain_calls={"multi_head_attention_forward": 4},
        tolerance=3e-5,
    )
