"""Sparse4D v3, unedited: its converter and launcher scripts, its plain-torch form, and one frame learnt."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from repositories.nuscenes_set import write_nuscenes_set
from repositories.programs import CUDA_IS_CPU, driveops_run
from repositories.trainings import assert_resumed

pytestmark = pytest.mark.repositories

ANCHORS, STEPS, RANGE = 300, 4, 55  # the last in metres, within which it trains
CLASSES = "car truck construction_vehicle bus trailer barrier motorcycle bicycle pedestrian traffic_cone"

SHRUNK = f"""
_base_ = "projects/configs/sparse4dv3_temporal_r50_1x8_bs6_256x704.py"
attention = dict(embed_dims=128)
model = dict(
    img_backbone=dict(depth=18, stem_channels=16, base_channels=16, pretrained=None, with_cp=False),
    img_neck=dict(in_channels=[16, 32, 64, 128], out_channels=64),
    depth_branch=dict(embed_dims=64),
    head=dict(
        instance_bank=dict(num_anchor={ANCHORS}, embed_dims=64, anchor="anchors.npy", num_temp_instances=200),
        anchor_encoder=dict(embed_dims=[32, 8, 8, 16], out_loops=2),
        operation_order="deformable ffn norm refine temp_gnn gnn norm deformable ffn norm refine".split(),
        temp_graph_model=attention,
        graph_model=attention,
        norm_layer=dict(normalized_shape=64),
        ffn=dict(in_channels=128, embed_dims=64, feedforward_channels=128),
        deformable_model=dict(embed_dims=64),
        refine_layer=dict(embed_dims=64),
        sampler=dict(num_dn_groups=2, num_temp_dn_groups=1),
    ),
)
view = dict(data_aug_conf=dict(resize_lim=(0.10, 0.12), final_dim=(64, 160)), tracking_threshold=0)
data = dict(samples_per_gpu=1, workers_per_gpu=1, train=view, val=view, test=view)
checkpoint_config = evaluation = dict(interval={STEPS})
log_config = dict(interval=3)  # mmcv's logger fails on a step that also validates
"""


def run(checkout, *arguments):
    return driveops_run(*arguments, cwd=checkout, path=[CUDA_IS_CPU, checkout], stack="mmdet3d-1.0")


def program(checkout, name):
    log = run(checkout, Path(__file__).with_name("sparse4d_programs.py"), name, "shrunk.py")
    return json.loads(re.search(r"(?m)^result: (.*)", log)[1])


def train(checkout, steps, *options):
    until = "--cfg-options", f"runner.max_iters={steps}"
    return run(checkout, "tools/dist_train.sh", "shrunk.py", 2, "--work-dir=run", *options, *until)


def scores(log):
    """nuScenes' detection score and tracking accuracy."""
    return [float(re.findall(rf"(?m)^{name}:?\s+(\S+)$", log)[-1]) for name in ("NDS", "AMOTA")]


@pytest.fixture(scope="module")
def checkout(clone, frames):
    checkout = clone("Sparse4D")
    write_nuscenes_set(checkout / "data/nuscenes", speed=0, train_scenes=2, val_scenes=2)
    (checkout / "data/nuscenes_anno_pkls").mkdir()
    prefix = "--info_prefix=data/nuscenes_anno_pkls/nuscenes"
    run(checkout, "tools/nuscenes_converter.py", "--version=v1.0-trainval", prefix)
    # Its own script would cluster the frame's boxes, and so give the answer away.
    anchors, turns = np.zeros((ANCHORS, 11)), np.arange(ANCHORS)
    spiral = RANGE * np.sqrt(turns / ANCHORS) * np.exp(1j * turns * np.pi * (3 - 5**0.5))
    anchors[:, 0], anchors[:, 1], anchors[:, 3:6], anchors[:, 7] = spiral.real, spiral.imag, 0.5, 1
    np.save(checkout / "anchors.npy", anchors)
    (checkout / "shrunk.py").write_text(SHRUNK)
    return checkout


@pytest.fixture(scope="module")
def trained(checkout):
    """The log of the first steps."""
    return train(checkout, STEPS)


def test_its_launcher_trains_and_validates_on_two_ranks(checkout, trained):
    assert "gpu_ids = range(0, 2)" in trained
    assert all(0 <= score <= 1 for score in scores(trained))
    (results,) = checkout.glob("val/run/*/img_bbox/results_nusc.json")
    assert len(json.loads(results.read_text())["results"]) == 6, "the three frames of each rank's scene"


def test_training_resumes_where_it_stopped(checkout, trained):
    first = shutil.copy(checkout / f"run/iter_{STEPS}.pth", checkout / "first.pth")  # it is written again
    resumed = train(checkout, 2 * STEPS, "--no-validate", "--resume-from", first)
    steps = re.findall(r"Iter \[(\d+)/\d+\].* loss: (\S+), grad_norm: (\S+)", trained + resumed)
    assert [int(step) for step, *_ in steps] == [3, 6]
    assert all(0 < float(value) < math.inf for _, *values in steps for value in values)
    learners = "img_backbone.conv1.weight", "head.layers.0.kps_generator.learnable_fc.bias"
    # mmcv's runner repeats the step at which it saved.
    assert_resumed(first, checkout / f"run/iter_{2 * STEPS}.pth", (STEPS, 2 * STEPS + 1), learners)


def test_its_script_scores_a_checkpoint(checkout, trained):
    log = run(checkout, "tools/test.py", "shrunk.py", f"run/iter_{STEPS}.pth", "--eval", "bbox")
    assert 0 < int(re.search(r"Original number of boxes: (\d+)", log)[1]) <= 6 * ANCHORS
    assert all(0 <= score <= 1 for score in scores(log))


def test_its_metrics_give_the_labels_full_marks(checkout):
    """nuScenes' kit and motmetrics were written for an older NumPy and pandas."""
    scores = program(checkout, "score_the_labels")
    assert scores["img_bbox_NuScenes/car_AP_dist_0.5"] == scores["img_bbox_NuScenes/amota"] == 1
    assert scores["img_bbox_NuScenes/car_orient_err"] == scores["img_bbox_NuScenes/car_scale_err"] == 0


def test_the_kernel_gives_what_its_plain_torch_form_does(checkout):
    runs = program(checkout, "compare_with_plain_torch")
    kernels = ["driveops::_deformable_aggregation_backward", "driveops::deformable_aggregation"]
    assert runs["kernel"]["operators"] == kernels
    assert runs["plain"]["operators"] == [
        "aten::grid_sampler",
        "aten::grid_sampler_2d",
        "aten::grid_sampler_2d_backward",
    ]
    for name, values in runs["plain"]["values"].items():
        expected, actual = torch.tensor(values), torch.tensor(runs["kernel"]["values"][name])
        assert (actual - expected).abs().max() < 1e-4 * expected.abs().max(), name


def matches(found, frames):
    """The numbers of the frame's boxes, of confident detections, and of boxes that one of those matches."""
    boxes, confidences, labels = (np.array(found[name]) for name in ("boxes", "scores", "labels"))
    boxes, names = boxes[confidences > 0.3], np.array(CLASSES.split())[labels[confidences > 0.3]]
    truths = [
        each
        for each in json.loads((frames / "nuscenes/frame.json").read_text())["boxes"]
        if each["label"] in CLASSES.split()
        and each["num_lidar_pts"]
        and math.hypot(*each["box"][:2]) <= RANGE
    ]

    def is_found(label, box, **_):
        near = np.linalg.norm(boxes[:, :3] - box[:3], axis=1) < 0.5  # nuScenes' strictest distance
        sized = np.abs(boxes[:, 3:6] / box[3:6] - 1).max(axis=1, initial=0) < 0.1
        # As in nuScenes' metric, a cone has no heading and a barrier no front.
        turn = (boxes[:, 6] - box[6]) * {"traffic_cone": 0, "barrier": 2}.get(label, 1)
        return ((names == label) & near & sized & (np.cos(turn) > math.cos(0.2))).any()

    return len(truths), len(boxes), sum(is_found(**each) for each in truths)


def test_it_learns_the_real_frame(checkout, frames):
    result = program(checkout, "overfit")
    truths, detections, matched = matches(result["found"], frames)
    blind = matches(result["found_with_cameras_swapped"], frames)[2]
    print(f"loss {result['losses'][0]:.2f} to {result['losses'][-1]:.2f}", truths, detections, matched, blind)
    assert result["losses"][-1] < result["losses"][0] / 10
    assert matched >= 0.95 * max(truths, detections)
    assert blind < truths / 4, "the boxes come from the images"
