"""`nms_circle`, and the speed-up of CenterHead's predictions, against mmdetection3d's own code."""

import math
from unittest import mock

import pytest
import torch
from speedups import both_ways, own_code

import driveops
from driveops.compat._speedups.mmdet3d_predictions import _radius_for
from driveops_testing.calls import counted_calls

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]

NAME = "CenterHead.predict_by_feat"
CLASSES, RADII, SIZE = [1, 2, 3], [4, 0.85, 0.175], (24, 30)
BRANCHES = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}


def make_head(velocity=True, norm_bbox=True, coder=(), **settings):
    from mmdet3d.registry import MODELS
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet3d")
    usual = {
        "type": "CenterPointBBoxCoder",
        "pc_range": [-6.1, -4.8],
        "out_size_factor": 4,
        "voxel_size": [0.1, 0.1],
        "post_center_range": [-5, -4.5, -2, 5, 4.5, 2],
        "max_num": 200,
        "score_threshold": 0.8,
        "code_size": 9 if velocity else 7,
    }
    return MODELS.build(
        {
            "type": "CenterHead",
            "in_channels": 1,
            "share_conv_channel": 1,
            "tasks": [{"class_names": list("abc"[:count])} for count in CLASSES],
            "separate_head": {"type": "SeparateHead", "head_conv": 1},
            "bbox_coder": usual | dict(coder),
            "norm_bbox": norm_bbox,
            "test_cfg": {"nms_type": "circle", "min_radius": RADII, "post_max_size": 83} | settings,
        }
    )


def maps(batch_size, velocity=True, dtype=torch.float32):
    """A task's scores all differ, since the library leaves the order of equal ones open."""

    def task(classes):
        shape = batch_size, classes, *SIZE
        ranks = torch.randperm(math.prod(shape)).view(shape)
        heatmap = ranks / math.prod(shape) * 6 - 4
        names = list(BRANCHES)[: 4 + velocity]
        return {"heatmap": heatmap} | {
            name: torch.randn(batch_size, BRANCHES[name], *SIZE).to(dtype) for name in names
        }

    return [[task(classes)] for classes in CLASSES]


def predict(head, predicted):
    from mmdet3d.structures import LiDARInstance3DBoxes

    metas = [{"box_type_3d": LiDARInstance3DBoxes}] * len(predicted[0][0]["heatmap"])
    found = head.predict_by_feat(predicted, metas)
    return [(each.bboxes_3d.tensor, each.scores_3d, each.labels_3d) for each in found]


def compared_counts(head, predicted):
    with own_code():
        predict(head, predicted)  # numba compiles
    ours, theirs = both_ways(lambda: predict(head, predicted), NAME)
    torch.testing.assert_close(ours, theirs, equal_nan=True)
    exact = [[(boxes[:, :2], *others) for boxes, *others in found] for found in (ours, theirs)]
    torch.testing.assert_close(*exact, rtol=0, atol=0, equal_nan=True)
    return [len(scores) for _, scores, _ in ours]


@pytest.mark.parametrize("threshold", [0, 0.01, 0.04, 0.175, 0.25, 0.85, 1, 12])
def test_the_operator_keeps_the_same_indices_where_rounding_decides(threshold):
    from mmdet3d.models.layers import circle_nms

    for step in 0.05, 0.1, math.sqrt(threshold) / 5:
        centers, scores = torch.randint(-40, 40, (1500, 2)) * step + 3.3, torch.randperm(1500).float()
        theirs = circle_nms(torch.cat([centers, scores[:, None]], dim=1).numpy(), float(threshold), 1500)
        assert driveops.nms_circle(centers, scores, _radius_for(threshold)).tolist() == theirs


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"norm_bbox": False},
        {"post_max_size": 5},
        {"post_max_size": 10**9, "coder": {"score_threshold": None}},
        {"coder": {"score_threshold": 0, "post_center_range": [-3, -3, -1, 3, 3, 1]}},
    ],
    ids=str,
)
@pytest.mark.parametrize("velocity", [False, True])
def test_the_boxes_are_the_librarys(changes, velocity):
    assert min(compared_counts(make_head(velocity, **changes), maps(3, velocity))) >= 15


def test_centres_on_a_lattice_at_the_radius_and_on_the_border():
    predicted = maps(2)
    for (task,) in predicted:
        task["reg"] = task["reg"].round()  # so that some coincide
    coder = {"pc_range": [-6, -4.8], "post_center_range": [-4, -4, -9, 4, 4, 9], "score_threshold": 0.1}
    compared_counts(make_head(min_radius=[0.16, 0, 0.64], coder=coder), predicted)


def test_samples_without_boxes_and_values_that_are_not_finite():
    predicted = maps(3)
    for (task,) in predicted:
        task["heatmap"][0] = -9
        task["reg"][1, :, ::2], task["dim"][2, :, ::3] = math.nan, math.inf
        task["heatmap"][2, 0, 12, 15] = math.nan
    assert compared_counts(make_head(), predicted)[0] == 0
    assert compared_counts(make_head(coder={"score_threshold": 0.99}), predicted) == [0, 0, 0]
    assert compared_counts(make_head(post_max_size=0), predicted) == [0, 0, 0]


def test_equal_scores_are_visited_in_the_order_of_topk():
    from mmdet3d.models.dense_heads import centerpoint_head

    def in_order(rows, *arguments, select=centerpoint_head.circle_nms, **keywords):
        rows[:, 2] = range(0, -len(rows), -1)
        return select(rows, *arguments, **keywords)

    head, predicted = make_head(), maps(2)
    for (task,) in predicted:
        task["heatmap"].round_()
    ours = predict(head, predicted)
    with own_code(), mock.patch.object(centerpoint_head, "circle_nms", in_order):
        torch.testing.assert_close(ours, predict(head, predicted))


def test_half_maps_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        compared_counts(make_head(), maps(2, dtype=torch.bfloat16))


def test_the_batch_has_one_wait():
    head = make_head()

    def count(batch_size):
        predicted = maps(batch_size)
        with counted_calls() as counts:
            predict(head, predicted)
        return counts.calls.total(), counts.waits.total()

    assert count(1)[1] == count(8)[1] == 1
    assert count(8)[0] - count(1)[0] <= 7  # each sample's boxes are copied into the library's class


def test_a_coder_of_ones_own_still_runs():
    head, predicted = make_head(), maps(1)
    decode = head.bbox_coder.decode
    head.bbox_coder.decode = lambda *given, **named: [
        each | {"scores": each["scores"] + 5} for each in decode(*given, **named)
    ]
    assert predict(head, predicted)[0][1].min() > 5


ROTATED = {"nms_type": "rotate", "nms_thr": 0.2, "pre_max_size": 50, "score_threshold": 0}


@pytest.mark.parametrize(
    ("settings", "name", "change", "reason"),
    [
        (ROTATED | {"post_center_limit_range": [-9] * 3 + [9] * 3}, "reg", torch.clone, "its `nms_type`"),
        ({}, "reg", lambda _: None, "its tasks"),
        ({"velocity": False}, "vel", lambda _: None, "its tasks"),
        ({}, "heatmap", torch.Tensor.double, "its maps are float64"),
    ],
    ids=["rotated", "no offsets", "no velocities", "float64 scores"],
)
def test_other_heads_are_left_to_the_library(settings, name, change, reason):
    head, predicted = make_head(**settings), maps(2)
    for (task,) in predicted:
        task[name] = change(task[name])
    ours = predict(head, predicted)
    with own_code():
        torch.testing.assert_close(ours, predict(head, predicted), rtol=0, atol=0)
    with pytest.raises(AssertionError, match=f"declined, since {reason}"):
        both_ways(lambda: predict(head, predicted))
