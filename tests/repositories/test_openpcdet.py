"""OpenPCDet, unedited: its models on the real frames, and its scripts on a small KITTI set."""

import json
import math
import pickle
import re

import numpy as np
import pytest
import torch
from repositories.kitti_set import write_kitti_set
from repositories.openpcdet_configs import MODELS, SMALL_SECOND, overfitting, write_config
from repositories.openpcdet_sets import write_nuscenes_set, write_waymo_set
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories

STEP = CUDA_IS_CPU.with_name("openpcdet_step.py")
SCENES = 6  # the one-cycle schedule needs three steps
CARS = 6  # in each scene


def functions(module, names):
    return {f"{module}.{name}" for name in names.split()}


RECALL = functions("iou3d_nms_cuda", "boxes_overlap_bev_gpu")
NMS = functions("iou3d_nms_cuda", "nms_gpu")
# The second is called only once a box has found room, to clear the points under it.
GT_SAMPLING = functions("iou3d_nms_cuda", "boxes_iou_bev_cpu") | functions(
    "roiaware_pool3d_cuda", "points_in_boxes_cpu"
)
POINT_TARGETS = functions("roiaware_pool3d_cuda", "points_in_boxes_gpu")
VOXELIZER = functions("spconv", "point_to_voxel")
ENCODER = VOXELIZER | functions("spconv", "SubMConv3d SparseConv3d")
GROUPING = functions("pointnet2_stack_cuda", "group_points_wrapper group_points_grad_wrapper")
BALL_GROUPING = GROUPING | functions("pointnet2_stack_cuda", "ball_query_wrapper")
EXPECTED_CALLS = {
    "pointpillars": GT_SAMPLING | VOXELIZER | NMS,
    "second": GT_SAMPLING | ENCODER | NMS,
    "centerpoint": ENCODER | NMS,
    "pv_rcnn": GT_SAMPLING
    | ENCODER
    | NMS
    | POINT_TARGETS
    | BALL_GROUPING
    | functions("pointnet2_stack_cuda", "farthest_point_sampling_wrapper"),
    "pv_rcnn_plusplus": GT_SAMPLING
    | ENCODER
    | NMS
    | POINT_TARGETS
    | functions(
        "pointnet2_stack_cuda",
        "stack_farthest_point_sampling_wrapper query_stacked_local_neighbor_idxs_wrapper_stack "
        "query_three_nn_by_stacked_local_idxs_wrapper_stack vector_pool_wrapper vector_pool_grad_wrapper "
        "three_interpolate_wrapper three_interpolate_grad_wrapper",
    ),
    "voxel_rcnn": GT_SAMPLING
    | ENCODER
    | NMS
    | GROUPING
    | functions("pointnet2_stack_cuda", "voxel_query_wrapper"),
    "pointrcnn": GT_SAMPLING
    | NMS
    | POINT_TARGETS
    | functions("roipoint_pool3d_cuda", "forward")
    | functions(
        "pointnet2_batch_cuda",
        "farthest_point_sampling_wrapper gather_points_wrapper ball_query_wrapper group_points_wrapper "
        "group_points_grad_wrapper three_nn_wrapper three_interpolate_wrapper three_interpolate_grad_wrapper",
    ),
    "part_a2": GT_SAMPLING
    | ENCODER
    | NMS
    | POINT_TARGETS
    | functions("spconv", "SparseInverseConv3d")
    | functions("roiaware_pool3d_cuda", "forward backward"),
    "voxelnext": ENCODER | NMS | functions("spconv", "SparseConv2d SubMConv2d SubMConv2d_pointwise"),
    "dsvt": NMS
    | functions("ingroup_inds_cuda", "forward")
    | functions("torch_scatter", "scatter_mean scatter_max"),
    "transfusion": ENCODER,
    "bevfusion": ENCODER | functions("bev_pool_ext", "bev_pool_forward bev_pool_backward"),
    "mppnet": NMS | BALL_GROUPING,
}


@pytest.fixture(scope="module")
def checkout(openpcdet, frames):
    """With three sets in its data folder. Its own script prepares KITTI's, with torch as it is."""
    write_nuscenes_set(openpcdet / "data/nuscenes")
    write_waymo_set(openpcdet / "data/waymo")
    write_kitti_set(openpcdet / "data/kitti", SCENES)
    script, config = "pcdet.datasets.kitti.kitti_dataset", "tools/cfgs/dataset_configs/kitti_dataset.yaml"
    driveops_run("-m", script, "create_kitti_infos", config, cwd=openpcdet)
    return openpcdet


@pytest.fixture(scope="module")
def cars(frames):
    """The real KITTI frame's, [6, 7]."""
    return np.array([each["box"] for each in json.loads((frames / "kitti/frame.json").read_text())["boxes"]])


def run_tool(checkout, *arguments):
    return driveops_run(*arguments, cwd=checkout / "tools", path=[CUDA_IS_CPU, checkout, checkout / "tools"])


def unpickle(file):
    return pickle.loads(file.read_bytes())


def car_precision(log):
    """KITTI's 3-D average precision for hard cars, at an IoU of 0.7."""
    return float(re.search(r"Car AP_R40@0.70, 0.70, 0.70:\n.*\n.*\n3d +AP:.*, (.*)", log)[1])


def box_iou_3d(first, second):
    """[N, M] of boxes [N, 7] and [M, 7], from Shapely's polygons."""
    from shapely import affinity, geometry

    def footprint(x, y, _z, length, width, _height, yaw):
        upright = geometry.box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
        return affinity.rotate(upright, yaw, use_radians=True)

    def iou(a, b):
        height = min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2)
        shared = footprint(*a).intersection(footprint(*b)).area * max(height, 0)
        return shared / (math.prod(a[3:6]) + math.prod(b[3:6]) - shared)

    return np.array([[iou(a, b) for b in second.tolist()] for a in first.tolist()])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_takes_a_training_step_and_infers(checkout, name, tmp_path):
    run_tool(checkout, STEP, write_config(checkout, *MODELS[name], name), tmp_path / "seen.pt")
    seen = torch.load(tmp_path / "seen.pt")

    assert 0 < seen["loss"] < math.inf
    gradients = seen["largest_gradients"]
    assert all(map(math.isfinite, gradients.values()))
    learning = {weight for weight in seen["moved"] if gradients[weight] > 0}
    stages = {weight.partition(".")[0] for weight in seen["weights"]}
    assert {weight.partition(".")[0] for weight in learning} == stages
    # VoxelNeXt's first head is the cars'. Some of the others have no object in the frame.
    idle = set(seen["sparse_weights"]) - learning
    assert [weight for weight in idle if not re.match(r"dense_head\.heads_list\.[1-5]", weight)] == []

    assert len(seen["found"]) == 2
    for boxes, scores in seen["found"]:
        assert len(boxes) == len(scores) > 0
        assert boxes.isfinite().all()
        assert ((scores >= 0) & (scores <= 1)).all()

    assert EXPECTED_CALLS[name] | RECALL <= set(seen["calls"])


def test_its_script_prepares_a_kitti_set(checkout, cars):
    infos = unpickle(checkout / "data/kitti/kitti_infos_train.pkl")
    database = unpickle(checkout / "data/kitti/kitti_dbinfos_train.pkl")["Car"]
    assert (len(infos), len(database)) == (SCENES, SCENES * CARS)
    assert np.diag(box_iou_3d(infos[0]["annos"]["gt_boxes_lidar"], cars)) == pytest.approx(1, abs=1e-4)

    # The infos' counts are SciPy's, in each box's hull. The database's are ours, with a margin of 1 cm.
    in_hull = np.concatenate([info["annos"]["num_points_in_gt"][:CARS] for info in infos])
    ours = np.array([car["num_points_in_gt"] for car in database])
    assert np.all((in_hull <= ours) & (ours <= 1.15 * in_hull)), (in_hull, ours)


def test_its_scripts_train_resume_and_evaluate(checkout):
    config = write_config(checkout, *SMALL_SECOND, "resumed")
    options = "--cfg_file", config, "--batch_size", 2, "--workers", 2
    output, steps = checkout / "output/narrowed/resumed/default", SCENES // 2
    first, second = (output / f"ckpt/checkpoint_epoch_{epoch}.pth" for epoch in (1, 2))

    log = run_tool(checkout, "train.py", *options, "--epochs", 1)
    assert f"Database filter by min points Car: {SCENES * CARS} => {SCENES * CARS}" in log
    assert set(re.findall(r"Train: +(\d+)/", log)) == {"1"}

    # train.py passes over a checkpoint that it cannot load, and starts anew without a word.
    log = run_tool(checkout, "train.py", *options, "--epochs", 2)
    assert set(re.findall(r"Train: +(\d+)/", log)) == {"2"}
    before, after = (torch.load(file, weights_only=True) for file in (first, second))
    assert (before["it"], after["it"]) == (steps, 2 * steps)
    assert {int(state["step"]) for state in after["optimizer_state"]["state"].values()} == {2 * steps}
    assert after["model_state"]["backbone_3d.conv_input.1.num_batches_tracked"] == 2 * steps
    weight = "backbone_3d.conv_input.0.weight"
    assert not torch.equal(before["model_state"][weight], after["model_state"][weight])

    log = run_tool(checkout, "test.py", *options, "--ckpt", second)
    assert 0 <= car_precision(log) <= 100
    assert "Not updated weight" not in log
    during_training = unpickle(output / "eval/eval_with_train/epoch_2/val/result.pkl")
    afterwards = unpickle(output / "eval/epoch_2/val/default/result.pkl")
    assert len(afterwards) == SCENES
    for ours, theirs in zip(afterwards, during_training, strict=True):
        assert len(ours["score"]) > 0
        np.testing.assert_array_equal(ours["boxes_lidar"], theirs["boxes_lidar"])


@pytest.mark.slow
def test_second_learns_to_find_the_cars_of_the_real_frame(checkout, cars):
    # KITTI's metric samples recall at 41 points, so it needs as many cars to reach 100.
    # The loss is gone after 200 steps. The rest lets the running statistics settle, at 1% a step.
    copies, epochs = 20, 30
    real = unpickle(checkout / "data/kitti/kitti_infos_train.pkl")[:1]
    (checkout / "data/kitti/real.pkl").write_bytes(pickle.dumps(real * copies))
    original, changes = SMALL_SECOND
    config = write_config(checkout, original, changes | overfitting("real.pkl"), "overfitted")
    options = (
        "--batch_size",
        1,
        "--workers",
        0,
        "--fix_random_seed",
        "--wo_gpu_stat",
        "--ckpt_save_interval",
        epochs,
    )
    log = run_tool(checkout, "train.py", "--cfg_file", config, "--epochs", epochs, *options)

    results = (
        checkout / f"output/narrowed/overfitted/default/eval/eval_with_train/epoch_{epochs}/val/result.pkl"
    )
    found = unpickle(results)[0]
    overlaps = box_iou_3d(cars, found["boxes_lidar"])
    print(f"After {copies * epochs} steps, each car's IoU is {overlaps.max(axis=1).round(3)}")
    assert overlaps.shape == (CARS, CARS)
    assert overlaps.max(axis=1).min() > 0.7
    assert car_precision(log) == 100
