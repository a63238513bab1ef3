"""Compares a library's CenterHead with and without the speed-ups: center_heads.py openpcdet|mmdet3d-1.0."""

import sys

import center_cases as cases
import numpy as np
import torch
from speedups import both_ways, own_code
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from driveops_testing.calls import counted_calls

CLASSES = [name for task in cases.TASKS for name in task]
ASSIGN = "CenterHead.assign_targets"


def openpcdet_head(tasks=cases.TASKS, **changes):
    from easydict import EasyDict
    from pcdet.models.dense_heads.center_head import CenterHead

    branches = {"center": 2, "center_z": 1, "dim": 3, "rot": 2, "vel": 2}
    assigner = {"FEATURE_MAP_STRIDE": cases.STRIDE, "NUM_MAX_OBJS": 800, "GAUSSIAN_OVERLAP": cases.OVERLAP}
    config = EasyDict(
        CLASS_NAMES_EACH_HEAD=tasks,
        SHARED_CONV_CHANNEL=4,
        NUM_HM_CONV=1,
        SEPARATE_HEAD_CFG={
            "HEAD_ORDER": list(branches),
            "HEAD_DICT": {name: {"out_channels": size, "num_conv": 1} for name, size in branches.items()},
        },
        TARGET_ASSIGNER_CONFIG=assigner | {"MIN_RADIUS": 2} | changes,
        LOSS_CONFIG={"LOSS_WEIGHTS": {"cls_weight": 1.0, "loc_weight": 0.25, "code_weights": [1.0] * 10}},
    )
    grid = np.array(cases.GRID_SIZE), np.array(cases.POINT_RANGE, dtype=np.float32), cases.VOXEL_SIZE
    return CenterHead(config, 2, len(CLASSES), CLASSES, *grid, predict_boxes_when_training=False)


def as_gt_boxes(samples):
    """Labels are last and count from 1, and padding is zeros."""
    return pad_sequence([torch.cat([boxes, labels[:, None] + 1], dim=1) for boxes, labels in samples], True)


def assigned(head, gt_boxes):
    """The targets, and the boxes as the call leaves them."""
    gt_boxes = gt_boxes.clone()
    return head.assign_targets(gt_boxes, feature_map_size=torch.Size(cases.MAP_SIZE)), gt_boxes


def compare_openpcdet(head, gt_boxes, case=None):
    cases.compare_targets(lambda: assigned(head, gt_boxes), ASSIGN, case)


def compare_openpcdet_losses(head, gt_boxes, autocast):
    features = torch.randn(len(gt_boxes), 2, *cases.MAP_SIZE)

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            head({"spatial_features_2d": features, "gt_boxes": gt_boxes.clone()})
            loss, parts = head.get_loss()
        return parts, torch.autograd.grad(loss, list(head.parameters()))

    assert_close(*both_ways(step, ASSIGN), rtol=1e-5, atol=1e-5, equal_nan=True)


def check_openpcdet():
    head = openpcdet_head()
    for case in cases.CASES:
        print(case)
        compare_openpcdet(head, as_gt_boxes(cases.batch_of(case)), case)
    for case in "real", "no boxes", "one sample without boxes", "coinciding", "borders":
        compare_openpcdet_losses(head, as_gt_boxes(cases.batch_of(case)), autocast=False)
    compare_openpcdet_losses(head, as_gt_boxes(cases.batch_of("real")), autocast=True)

    gt_boxes = as_gt_boxes([cases.scattered(40), cases.scattered(7)])
    cases.assert_tasks_are_apart(filter(None, assigned(head, gt_boxes[:1])[0].values()))
    odd = gt_boxes.clone()
    odd[0, 0, 3], odd[0, 1, 4], odd[0, 2, 0], odd[0, 3, -1] = torch.nan, torch.inf, -torch.inf, -1
    compare_openpcdet(head, odd)
    compare_openpcdet(head, gt_boxes[..., [*range(7), -1]])
    compare_openpcdet(head, pad(gt_boxes, (0, 0, 3, 0)))
    compare_openpcdet(openpcdet_head(GAUSSIAN_OVERLAP=0.7, MIN_RADIUS=0), gt_boxes)
    for tasks in [CLASSES], [CLASSES[::-1]], [["b", "a"], ["e", "c", "d"]]:
        compare_openpcdet(openpcdet_head(tasks), gt_boxes)

    # Here the second head takes the first one's boxes too, by their new labels.
    disordered = openpcdet_head([["c", "d", "e"], ["a", "b"]])
    ours = assigned(disordered, gt_boxes)
    with own_code():
        cases.assert_same_targets(ours, assigned(disordered, gt_boxes))
    assert sum(mask.sum() for mask in ours[0]["masks"]) > 47

    # The library fails with more boxes than slots.
    few = assigned(openpcdet_head(NUM_MAX_OBJS=2), gt_boxes)[0]["inds"]
    assert_close(few, [each[:, :2] for each in assigned(head, gt_boxes)[0]["inds"]])

    counts = []
    for batch in gt_boxes, as_gt_boxes(cases.batch_of("scattered")):
        with counted_calls() as counted:
            assigned(head, batch)
        assert not counted.waits, counted.waits
        counts.append(counted.calls)
    assert counts[0] == counts[1]
    print(counts[0].total(), "calls")

    single = head.assign_target_of_single_head
    head.assign_target_of_single_head = lambda **options: single(**options | {"min_radius": 100})
    assert assigned(head, gt_boxes)[0]["heatmaps"][0][0].min() > 0


def mmdet3d_head(has_velocity):
    from mmdet3d.models import build_head

    branches = {"reg": (2, 1), "height": (1, 1), "dim": (3, 1), "rot": (2, 1)}
    return build_head(
        {
            "type": "CenterHead",
            "in_channels": 2,
            "tasks": [{"class_names": names} for names in cases.TASKS],
            "common_heads": branches | ({"vel": (2, 1)} if has_velocity else {}),
            "bbox_coder": {"type": "CenterPointBBoxCoder", **cases.CODER},
            "train_cfg": cases.TRAIN_CONFIG,
        }
    )


def compare_mmdet3d(samples, columns, case=None):
    from mmdet3d.core import LiDARInstance3DBoxes

    head, labels = mmdet3d_head(columns == 9), [each.labels for each in samples]
    boxes = [
        LiDARInstance3DBoxes(each.boxes[:, :columns], columns, origin=(0.5, 0.5, 0.5)) for each in samples
    ]
    cases.compare_targets(lambda: head.get_targets(boxes, labels), "CenterHead.get_targets", case)


def check_mmdet3d():
    for case in cases.CASES:
        print(case)
        compare_mmdet3d(cases.batch_of(case), 9, case)
    compare_mmdet3d(cases.batch_of("real"), 7)


if __name__ == "__main__":
    {"openpcdet": check_openpcdet, "mmdet3d-1.0": check_mmdet3d}[sys.argv[1]]()
    print("All agree")
