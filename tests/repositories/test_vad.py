"""VAD, unedited, on mmdetection3d 0.17: its scripts on a small nuScenes set, and its metrics."""

import json
import re

import numpy as np
import pytest
import torch
from repositories.bevformer_family import HEAD, Experiment, assert_resumed, assert_same_as_plain_torch, shrunk
from repositories.trainings import printed_scores

pytestmark = pytest.mark.repositories

SAMPLES, BOXES = 7, 150  # the first sample has the six later ones that a plan is scored on
SHRUNK = shrunk(bev=(20, 20), train_scaling="6", test_scaling="6.transforms.0") | {
    f"{HEAD}.num_query": BOXES,
    f"{HEAD}.bbox_coder.max_num": BOXES,
    f"{HEAD}.map_num_vec": 20,
    f"{HEAD}.transformer.map_num_vec": 20,
    f"{HEAD}.transformer.encoder.num_layers": 1,
    f"{HEAD}.transformer.map_decoder.num_layers": 2,
    "data.train.queue_length": 2,
}
PICKLE_TO_JSON = """
import json, pathlib, pickle, sys
source, target = map(pathlib.Path, sys.argv[1:])
target.write_text(json.dumps(pickle.loads(source.read_bytes()), default=lambda array: array.tolist()))
"""


@pytest.fixture(scope="module")
def tiny(clone, frames):
    tiny = Experiment(clone("VAD"), "projects/configs/VAD/VAD_tiny_e2e.py", SHRUNK)
    converter = "tools/data_converter/vad_nuscenes_converter.py"
    tiny.prepare(converter, "nuscenes", "--extra-tag=vad_nuscenes", key_frames=SAMPLES)
    return tiny


@pytest.fixture(scope="module")
def trained(tiny):
    tiny.train(1)
    tiny.train(2)
    return tiny


def test_training_resumes_where_it_stopped(trained):
    learners = "img_backbone.layer2", "deformable_attention.sampling_offsets", "ego_fut_decoder"
    assert_resumed(trained, SAMPLES, ["loss_cls", "loss_bbox", "loss_map_pts"], learners)


def test_its_script_scores_a_checkpoint(trained):
    # The motion metric divides by the number of matches with a score above 0.6.
    checkpoint = torch.load(trained.checkpoint(2), weights_only=True)
    checkpoint["state_dict"]["pts_bbox_head.cls_branches.1.6.bias"][0] += 8
    torch.save(checkpoint, trained.checkout / "confident.pth")
    arguments = trained.config, "confident.pth", "--launcher=none", "--eval=bbox"
    log = trained.run("tools/test.py", *arguments, *trained.cfg_options())

    (file,) = trained.checkout.glob("test/*/*/pts_bbox/results_nusc.pkl")
    trained.run("-c", PICKLE_TO_JSON, file, "found.json")
    found = json.loads((trained.checkout / "found.json").read_text())
    assert [len(found[part]) for part in ("results", "map_results", "plan_results")] == [SAMPLES] * 3
    for boxes in found["results"].values():
        assert np.isfinite([box["fut_traj"] for box in boxes]).all()
        assert 0 < len(boxes) <= BOXES
    scores = printed_scores(log)
    assert all(0 <= scores[name] <= 1 for name in ("pts_bbox_NuScenes/NDS", "NuscMap_chamfer/mAP"))
    assert all(0 < float(re.search(rf"ADE_{kind}: (\S+)", log)[1]) < 10 for kind in ("car", "pedestrian"))

    plans, command = map(torch.tensor, next(iter(found["plan_results"].values())))
    driven = torch.tensor([0.0, 1.0])  # metres between samples, in the LiDAR frame
    error = (plans[command.argmax()] - driven).cumsum(0).norm(dim=1).mean().item()
    assert float(re.search(r"plan_L2_3s:(\S+)", log)[1]) == pytest.approx(error, abs=0.01)


def test_the_model_is_the_same_with_mmcvs_attention_in_torch(tiny):
    # Two frames pass an encoder layer of two attentions. The last also passes two decoders of two layers.
    kernels = {"deformable_attention": 2 * 2 + 4, "_deformable_attention_backward": 2 + 4}
    assert_same_as_plain_torch(tiny.program("compare_with_plain_torch"), kernels)
