"""Float32 input gives what the same numbers do in float64, though CUDA takes them through filters."""

import math

import pytest
import torch
from degenerate_pairs import FAMILIES, pairs
from harness import assert_identical, evaluate

import driveops
from driveops_testing.arguments import cast
from driveops_testing.families.boxes import cuboids
from driveops_testing.workloads.boxes import ROTATED

each_distance = pytest.mark.parametrize("spread", [1, 1e4])


def points_on_borders(boxes, cells, count):
    """`[B, M * count, 3]`, each as near as float32 gets to a face or a border of cells."""
    boxes, cells = boxes.double()[:, :, None], torch.tensor(cells)
    shares = torch.rand(*boxes.shape[:2], count, 3, dtype=torch.float64)
    shares = torch.where(torch.rand_like(shares) < 0.4, (shares * cells).round() / cells, shares)
    along, across, up = ((shares - 0.5) * boxes[..., 3:6]).unbind(dim=-1)
    cos, sin = boxes[..., 6].cos(), boxes[..., 6].sin()
    offsets = torch.stack([along * cos - across * sin, along * sin + across * cos, up], dim=-1)
    return (boxes[..., :3] + offsets).flatten(1, 2).float()


@each_distance
def test_points_on_faces(spread):
    boxes = cuboids(2, 9, spread=spread).float()
    scene = {"points": points_on_borders(boxes, (1, 1, 1), 80), "boxes": boxes}
    for function in driveops.points_in_boxes, driveops.points_in_boxes_mask:
        assert_identical(function(**scene), function(**cast(scene, torch.float64)))


@each_distance
def test_points_between_cells(spread):
    boxes = cuboids(2, 5, spread=spread).float()
    scene = {"points": points_on_borders(boxes, (5, 3, 2), 60), "boxes": boxes}
    others = {"features": torch.randn(2, 300, 2), "output_size": (5, 3, 2), "mode": "mean"}
    assert_identical(
        evaluate(driveops.roi_aware_pool_3d, others | scene, ["features"]),
        evaluate(driveops.roi_aware_pool_3d, others | cast(scene, torch.float64), ["features"]),
    )


def test_float64_points_are_not_rounded_for_float32_boxes():
    boxes = torch.tensor([[[1e6, 1e6, 0, 2.05, 2, 2, 0]]])
    points = torch.tensor([[[1e6 + x, 1e6, 0] for x in (1.02, 1.03)]], dtype=torch.float64)
    assert driveops.points_in_boxes(points, boxes).tolist() == [[0, -1]]


@each_distance
@pytest.mark.parametrize(("function", "columns"), [(driveops.nms_rotated, 5), (driveops.nms_cxcywh, 4)])
def test_ious_within_a_few_steps_of_the_threshold(function, columns, spread):
    """A box moved by a third of its length has an IoU of a half. Labels keep the pairs apart."""
    first = cuboids(150, spread=spread)[:, ROTATED]
    first[:, 4] *= columns == 5
    second = first.clone()
    second[:, :2] += first[:, 2:3] / 3 * torch.stack([first[:, 4].cos(), first[:, 4].sin()], dim=1)
    boxes, scores = torch.cat([first, second])[:, :columns].float(), torch.rand(300)
    labels = torch.arange(300) % 150
    expected = function(boxes.double(), scores, 0.5, labels=labels)
    assert 160 < len(expected) < 290
    assert_identical(function(boxes, scores, 0.5, labels=labels), expected)


def assert_is_float64_rounded(arguments):
    variables = "boxes1", "boxes2"
    actual = evaluate(driveops.box_iou_rotated, arguments, variables)
    expected = evaluate(driveops.box_iou_rotated, cast(arguments, torch.float64), variables)
    torch.testing.assert_close(actual["output"].double(), expected["output"], rtol=2e-5, atol=0)
    for name in variables:
        scales = expected[name].abs().amax(dim=1, keepdim=True).clamp(min=1e-4)
        assert ((actual[name] - expected[name]).abs() <= 1e-6 * scales).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_small_ious_and_gradients_of_degenerate_pairs(family):
    first, second = pairs(family, 200)
    assert_is_float64_rounded({"boxes1": first, "boxes2": second, "paired": True})


def test_a_gradient_sums_ordinary_pairs_and_those_with_a_shared_line():
    boxes = cuboids(40, spread=2)[:, ROTATED].float()
    assert_is_float64_rounded({"boxes1": boxes, "boxes2": boxes * torch.tensor([1, 1, 0.5, 1, 1])})


def test_a_gradient_beyond_float32_is_infinite():
    boxes = (torch.tensor([[[0, 0, 4, 2, 0]], [[1, 0.5, 4, 2, 0]]]) * 1e-42).requires_grad_()
    driveops.box_iou_rotated(*boxes).backward()
    assert boxes.grad[:, 0, 0].tolist() == [math.inf, -math.inf]
