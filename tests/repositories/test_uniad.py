"""UniAD 2.0's stage 2, unedited: its scripts on a small nuScenes set, and its six metrics."""

import json
import math
import pickle
import re

import numpy as np
import pytest
from repositories import planners
from repositories.nuscenes_set import write_nuscenes_set
from repositories.planners import run

pytestmark = pytest.mark.repositories

SAMPLES = 7  # the third has the two earlier and four later ones that occupancy is scored on
CONFIG, SEEDED = "projects/configs/small.py", "seeded.pth"
TRACKER, MAPPER, OCCUPANCY = "model.pts_bbox_head", "model.seg_head", "model.occ_head"
# The heads after the tracker keep their grid of 200 x 200, and the tracker its 900 queries: both are in code.
SHRUNK = {
    "model.img_backbone": {"depth": 50, "base_channels": 8, "stem_channels": 8, "zero_init_residual": False},
    "model.img_neck.in_channels": [64, 128, 256],
    "model.score_thresh": 0.023,  # which some ten seeded queries reach
    "model.filter_score_thresh": 0.02,
    TRACKER: {"bev_h": 100, "bev_w": 100},
    f"{TRACKER}.positional_encoding": {"row_num_embed": 100, "col_num_embed": 100},
    f"{TRACKER}.transformer.rotate_center": [50, 50],
    f"{TRACKER}.transformer.encoder.num_layers": 1,
    f"{TRACKER}.transformer.decoder.num_layers": 2,
    f"{MAPPER}.num_query": 12,
    f"{MAPPER}.test_cfg": {"max_per_img": 12},
    f"{MAPPER}.transformer.encoder.num_layers": 1,
    f"{MAPPER}.transformer.decoder.num_layers": 2,
    f"{MAPPER}.thing_transformer_head.num_decoder_layers": 1,
    f"{MAPPER}.stuff_transformer_head.num_decoder_layers": 1,
    OCCUPANCY: {"bev_proj_nlayers": 1, "test_seg_thresh": 0.012},
    f"{OCCUPANCY}.transformer_decoder.transformerlayers.feedforward_channels": 32,
    "model.planning_head.with_adapter": False,
    # The paths in infos of one's own making start with the data's root.
    **{f"data.{split}.pipeline.0.img_root": "" for split in ("train", "val", "test")},
    "data.workers_per_gpu": 1,
}
SCALE_IMAGES = """
for split in ("train", "val", "test"):
    config.data[split].pipeline.insert(1, dict(type="RandomScaleImageMultiViewImage", scales=[0.2]))
del split
"""


@pytest.fixture(scope="module")
def checkout(clone, frames):
    checkout = clone("UniAD")
    write_nuscenes_set(checkout / "data/nuscenes", SAMPLES)
    for folder in ("infos", "others"):
        (checkout / "data" / folder).mkdir()
    for split in ("train", "val", "test"):  # the converter reads its results back under other names
        name = f"nuscenes_infos_temporal_{split}"
        (checkout / f"data/infos/{name}_uniad2.0.pkl").symlink_to(f"{name}.pkl")
    run(checkout, "tools/uniad_create_data.sh")
    anchors = np.random.default_rng(0).normal(size=(4, 6, 12, 2)).cumsum(axis=2)  # a download
    anchors = pickle.dumps({"anchors_all": list(anchors.astype(np.float32))})
    (checkout / "data/others/motion_anchor_infos_mode6.pkl").write_bytes(anchors)
    planners.write_config(checkout / CONFIG, "projects/configs/stage2_e2e/base_e2e.py", SHRUNK, SCALE_IMAGES)
    run(checkout, "-m", "seed_uniad", CONFIG, SEEDED)
    return checkout


def test_its_script_scores_a_checkpoint(checkout):
    log = run(checkout, "tools/uniad_dist_eval.sh", CONFIG, SEEDED, 1)
    scores = planners.printed_scores(log)  # the script succeeds whatever happens
    assert 0 <= scores["NDS"] < 1
    assert 0 <= scores["amota"] < 1
    assert 0 < scores["drivable_iou"] < 1
    assert "min_ade_err" in log
    assert 0 < float(re.search(r"(?m)^iou\n.* & (.*)", log)[1]) < 100  # of occupancy
    errors = [float(cell) for cell in re.search(r"\| +L2 +\|(.*)\|", log)[1].split("|")]  # of the plan
    assert len(errors) == 6
    assert all(0 < error < math.inf for error in errors)

    (results,) = checkout.glob("test/small/*")
    planners.assert_detections(results / "results_nusc_det.json", SAMPLES)
    samples = json.loads((results / "results_nusc.json").read_text())["results"].values()
    tracks = [track for sample in samples for track in sample]
    assert len(tracks) > len({track["tracking_id"] for track in tracks}), "some last"
    forecasts = np.array([track["predict_traj"] for track in tracks])
    assert forecasts.shape[1:] == (6, 12, 2)
    assert np.isfinite(forecasts).all()


def test_the_model_is_the_same_with_mmcvs_attention_in_torch(checkout):
    # The encoder attends twice, the tracker twice, and the heads for maps and motion three times each.
    planners.assert_same_on_both_paths(
        checkout,
        "UniAD",
        CONFIG,
        SEEDED,
        calls={"deformable_attention": 10},
        plain_calls={"multi_scale_deformable_attn_pytorch": 10},
        tolerance=1e-5,
    )
