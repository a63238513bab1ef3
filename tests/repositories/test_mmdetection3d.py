"""mmdetection3d, unedited: its scripts on a small KITTI set, and its KITTI metric."""

import json
import math
import pickle
import re

import pytest
from repositories.kitti_set import write_kitti_set
from repositories.programs import driveops_run

pytestmark = pytest.mark.repositories

SCENES, CARS = 8, 6  # enough cars for the metric's 41 levels of recall
STEPS = 2  # in an epoch

NARROWED_SECOND = f"""
_base_ = "configs/second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py"
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=[0, -12.8, -3, 38.4, 12.8, 1])),
    middle_encoder=dict(sparse_shape=[41, 512, 768], output_channels=16),
    backbone=dict(in_channels=32, layer_nums=[1, 1], out_channels=[16, 32]),
    neck=dict(in_channels=[16, 32], out_channels=[16, 16]),
    bbox_head=dict(
        in_channels=32,
        feat_channels=32,
        anchor_generator=dict(ranges=[[0, -12.8, -1.78, 38.4, 12.8, -1.78]]),
    ),
    test_cfg=dict(score_thr=0),
)
train_dataloader = dict(batch_size=2, num_workers=2, dataset=dict(times=1, dataset=dict(indices={2 * STEPS})))
train_cfg = dict(val_interval=99)
val_cfg = val_dataloader = val_evaluator = None
default_hooks = dict(checkpoint=dict(interval=1), logger=dict(interval=1))
log_processor = dict(window_size=1)
randomness = dict(seed=0)
"""

READ_CHECKPOINTS = """
import json, sys, torch, mmengine.logging

def summary(file):
    checkpoint = torch.load(file, weights_only=True)
    return {
        "steps": sorted({int(state["step"]) for state in checkpoint["optimizer"]["state"].values()}),
        "batches": int(checkpoint["state_dict"]["middle_encoder.conv_input.1.num_batches_tracked"]),
        "losses": checkpoint["message_hub"]["log_scalars"]["train/loss"].data[0].tolist(),
        "rates": checkpoint["message_hub"]["log_scalars"]["train/lr"].data[0].tolist(),
        "weight_shape": list(checkpoint["state_dict"]["middle_encoder.conv_input.0.weight"].shape),
    }

print(json.dumps([summary(file) for file in sys.argv[1:]]))
"""

# Half of the cars are found at an IoU of 0.85 / 1.15. With lower scores, a quarter are raised and a quarter
# pushed further, both to 0.75 / 1.25. The cars' headings differ, so a wrong sense of rotation shows.
SCORE_KNOWN_DETECTIONS = """
import json, torch
from mmdet3d.datasets import KittiDataset
from mmdet3d.evaluation import KittiMetric

cars = KittiDataset("data/kitti", "kitti_infos_val.pkl", metainfo={"classes": ["Car"]}, test_mode=True)
metric = KittiMetric("data/kitti/kitti_infos_val.pkl")
metric.dataset_meta = cars.metainfo
for index in range(len(cars)):
    boxes = cars.get_ann_info(index)["gt_bboxes_3d"]
    ahead, up = [(0.15, 0), (0.15, 0), (0, 0.25), (0.25, 0)][index // 2]
    along = torch.stack([boxes.yaw.cos(), boxes.yaw.sin()], dim=1)
    boxes.tensor[:, :2] += ahead * boxes.dims[:, :1] * along
    boxes.tensor[:, 2] += up * boxes.height
    scores = 0.9 - 0.1 * index - 0.01 * torch.arange(len(boxes))
    found = {"bboxes_3d": boxes, "scores_3d": scores, "labels_3d": torch.zeros(len(boxes), dtype=torch.long)}
    metric.process({}, [{"pred_instances_3d": found, "pred_instances": {}, "sample_idx": index}])
print(json.dumps(metric.evaluate(len(cars))))
"""


def run(checkout, *arguments):
    return driveops_run(*arguments, cwd=checkout, path=[checkout])


def run_program(checkout, source, *arguments):
    """What it prints as JSON."""
    (checkout / "program.py").write_text(source)
    return json.loads(re.findall(r'(?m)^\[?\{".*', run(checkout, "program.py", *arguments))[-1])


def train(checkout, epochs, *options):
    until = f"train_cfg.max_epochs={epochs}"
    return run(checkout, "tools/train.py", "second.py", "--work-dir", "run", *options, "--cfg-options", until)


@pytest.fixture(scope="module")
def checkout(mmdetection3d, frames):
    write_kitti_set(mmdetection3d / "data/kitti", SCENES)
    folders = "--root-path", "data/kitti", "--out-dir", "data/kitti"
    run(mmdetection3d, "tools/create_data.py", "kitti", *folders, "--extra-tag", "kitti")
    (mmdetection3d / "second.py").write_text(NARROWED_SECOND)
    return mmdetection3d


@pytest.fixture(scope="module")
def trained(checkout):
    """The log of the first epoch."""
    return train(checkout, 1)


def test_its_script_prepares_the_set(checkout):
    cars = pickle.loads((checkout / "data/kitti/kitti_dbinfos_train.pkl").read_bytes())["Car"]
    assert len(cars) == SCENES * CARS
    assert all(car["num_points_in_gt"] > 0 for car in cars)


def test_training_resumes_where_it_stopped(checkout, trained):
    resumed = train(checkout, 2, "--resume")
    for epoch, log in enumerate([trained, resumed], start=1):
        assert re.findall(r"Epoch\(train\) +\[(\d+)\]", log) == [str(epoch)] * STEPS

    first, second = run_program(checkout, READ_CHECKPOINTS, "run/epoch_1.pth", "run/epoch_2.pth")
    assert (first["steps"], first["batches"]) == ([STEPS], STEPS)
    assert (second["steps"], second["batches"]) == ([2 * STEPS], 2 * STEPS)
    assert second["losses"][:STEPS] == first["losses"]
    assert all(0 < loss < math.inf for loss in second["losses"])
    assert len(second["rates"]) == 2 * STEPS
    assert second["rates"] == sorted(set(second["rates"])), "the warm-up goes on"
    assert second["weight_shape"] == [3, 3, 3, 4, 16], "mmcv's layout, and not spconv's"


@pytest.mark.usefixtures("trained")
def test_its_script_evaluates_a_checkpoint(checkout):
    dump = "test_evaluator.pklfile_prefix=found"
    log = run(checkout, "tools/test.py", "second.py", "run/epoch_1.pth", "--cfg-options", dump)
    found = pickle.loads((checkout / "found/pred_instances_3d.pkl").read_bytes())
    assert len(found) == SCENES
    assert all(len(scene["score"]) > 0 for scene in found)
    assert 0 <= float(re.search(r"Car_3D_AP40_moderate_strict: (\S+)", log)[1]) <= 100


def test_the_metric_gives_the_precision_of_known_detections(checkout):
    scores = run_program(checkout, SCORE_KNOWN_DETECTIONS)
    expected = {
        "3D_AP40_moderate_strict": 50,  # at an IoU of 0.7
        "BEV_AP40_moderate_strict": 75,
        "3D_AP40_moderate_loose": 100,  # at 0.5
        "BEV_AP40_moderate_loose": 100,
    }
    actual = {name: scores[f"Kitti metric/pred_instances_3d/KITTI/Car_{name}"] for name in expected}
    assert actual == pytest.approx(expected)
