"""`from_bottom` and `open_sides`, the conventions of mmcv and mmdetection3d."""

import pytest
import torch
from harness import assert_identical, assert_matches_reference

import driveops
from driveops import reference
from driveops_testing.op_db import OPERATORS

pytestmark = pytest.mark.on_device
both_implementations = pytest.mark.parametrize("module", [driveops, reference], ids=["kernel", "reference"])


@both_implementations
def test_z_is_the_bottom_face_and_a_flat_box_holds_its_plane(module, device):
    points = torch.tensor([[[0.0, 0, z] for z in (0.5, 1, 3, 3.5)]], device=device)
    boxes = torch.tensor([[[0.0, 0, 1, 2, 2, height, 0] for height in (0, 2, -1)]], device=device)
    mask = module.points_in_boxes_mask(points, boxes, from_bottom=True)
    assert mask[0].T.int().tolist() == [[0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    assert module.points_in_boxes(points, boxes, from_bottom=True).tolist() == [[-1, 0, 1, -1]]
    assert module.sample_points_in_boxes(points, boxes, 2, from_bottom=True).tolist() == [
        [[1, 1], [1, 2], [-1, -1]]
    ]
    pooled = module.roi_aware_pool_3d(points[..., 2:], points, boxes, (1, 1, 2), from_bottom=True)
    assert pooled.view(3, 2).tolist() == [[1, 0], [1, 3], [0, 0]]


def test_roi_point_pool_takes_boxes_from_their_bottom(device):
    points = torch.tensor([[[0.0, 0, 0.5], [0, 0, 3]]], device=device)
    box = torch.tensor([[[0.0, 0, 1, 2, 2, 2, 0]]], device=device)
    assert driveops.roi_point_pool_3d(points[..., 2:], points, box, 1, from_bottom=True)[0].item() == 3


@both_implementations
def test_open_sides_leave_out_the_upright_faces(module, device):
    points = torch.tensor([[[1.0, 0, 0], [0, -2, 0], [0, 0, 3]]], device=device)
    box = torch.tensor([[[0.0, 0, 0, 2, 4, 6, 0]]], device=device)
    features = torch.tensor([[[9.0], [6], [3]]], device=device)
    for open_sides, mean in (False, 6), (True, 3):
        assert module.roi_aware_pool_3d(features, points, box, 1, mode="mean", open_sides=open_sides) == mean


@pytest.mark.parametrize("name", ["points_in_boxes", "points_in_boxes_mask", "sample_points_in_boxes"])
def test_random_boxes_match_the_reference(name):
    op = OPERATORS[name]
    arguments = op.arguments(torch.float64) | {"from_bottom": True}
    assert_identical(op(**arguments), op.reference(**arguments))


@pytest.mark.parametrize("mode", ["max", "mean"])
def test_pooling_and_its_gradient_match_the_reference(mode):
    op = OPERATORS["roi_aware_pool_3d"]
    options = {"mode": mode, "from_bottom": True, "open_sides": True}
    assert_matches_reference(op, op.arguments(torch.float64) | options)
