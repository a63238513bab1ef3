"""mx_driving's box operators keep its layouts, directions and borders."""

import itertools
import math

import pytest
import torch
from harness import assert_identical

from driveops import reference

# (0, 0, 4, 2, 0.5) and (1, 1, 4, 2, 0), with the angle towards +y and away from it.
A, B = torch.tensor([[[0, 0, 4, 2, 0.5]], [[1, 1, 4, 2, 0]]])
CORNERS_A, CORNERS_B = torch.tensor([[[-2, -1, 2, 1, 0.5]], [[-1, 0, 3, 2, 0]]])
CUBOID_A, CUBOID_B = torch.tensor([[[0, 0, 0, 4, 2, 1, 0.5]], [[1, 1, 9, 4, 2, 1, 0]]])
DEGREES = torch.tensor([1, 1, 1, 1, 180 / math.pi])
AREA, IOU, AREA_AWAY, IOU_AWAY = 3.677948, 0.298485, 2.601040, 0.194123

CUBE = torch.tensor([[[0.0, 0, 0, 2, 2, 2, 0]]])
PROBES = torch.tensor([[[0, 0, -0.5], [0, 0, 0], [0, 0, 1.5], [0, 0, 2], [1, 0, 0.5]]])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda mx: mx.box_iou_rotated(A, B), [[IOU]]),
        (lambda mx: mx.box_iou_rotated(A, B, "iof", aligned=True), [AREA / 8]),
        (lambda mx: mx.box_iou_rotated(A, B, "unknown", clockwise=False), [[IOU_AWAY]]),
        (
            lambda mx: mx.box_iou_quadri(
                *torch.tensor([[[0.0, 0, 2, 0, 2, 2, 0, 2]], [[1, 1, 5, 1, 5, 5, 1, 5]]]), "iof"
            ),
            [[0.25]],
        ),
        (lambda mx: mx.boxes_overlap_bev(CORNERS_A, CORNERS_B), [[AREA_AWAY]]),
        (lambda mx: mx.boxes_overlap_bev(CUBOID_A, CUBOID_B), [[AREA]]),
        (lambda mx: mx.boxes_iou_bev(CUBOID_A, CUBOID_B), [[IOU]]),
        (lambda mx: mx.npu_rotated_iou((A * DEGREES)[None], B[None], False, 0, True, 0.0, 0.0), [[[IOU]]]),
        (
            lambda mx: mx.npu_rotated_iou((CORNERS_A * DEGREES)[None], CORNERS_B[None], True, 1, False),
            [[AREA / 8]],
        ),
        (lambda mx: mx.npu_rotated_overlaps((A * DEGREES)[None], B[None], False), [[[AREA]]]),
        (lambda mx: mx.diff_iou_rotated_2d(A[None], B[None]), [[IOU]]),
        (
            lambda mx: mx.ops.boxes_overlap_bev.BoxesOverlapBev.apply(
                *torch.tensor([[[-2, -1, 0, 2, 1, 1, math.degrees(0.5)]], [[-1, 0, 7, 3, 2, 8, 0]]]),
                "xyzxyzr",
                "degree",
                False,
                "iou",
                True,
                1e-5,
            ),
            [IOU_AWAY],
        ),
    ],
)
def test_overlaps(mx, call, expected):
    torch.testing.assert_close(call(mx), torch.tensor(expected), rtol=0, atol=2e-6)


def test_only_the_differentiable_overlap_has_a_gradient(mx):
    first = A.double().requires_grad_()
    assert not mx.box_iou_rotated(first, B).requires_grad
    assert torch.autograd.gradcheck(mx.diff_iou_rotated_2d, (first[None], B.double()[None].requires_grad_()))


def test_batches_of_half_boxes(mx):
    first, second = ((torch.rand(2, count, 5) * 3 + 1).half() for count in (3, 4))
    ious = mx.npu_rotated_iou(first, second)
    expected = [
        reference.box_iou_rotated(*(boxes[sample].double() / DEGREES for boxes in (first, second)))
        for sample in (0, 1)
    ]
    torch.testing.assert_close(ious, torch.stack(expected).half())
    assert mx.npu_rotated_iou(first[:0], second[:0]).shape == (0, 3, 4)


def test_nms3d_keeps_at_the_threshold_and_nms3d_normal_does_not(mx):
    boxes = torch.tensor(
        [
            [0.0, 0, 0, 4, 2, 1, 0],
            [0, 0, 9, 2, 2, 1, 0],
            [0, 0, 0, 4, 2, 1, math.pi / 2],
            [9, 0, 0, 1, 1, 1, 0],
        ]
    )
    scores = torch.tensor([4.0, 3, 2, 1])
    assert mx.nms3d(boxes, scores, 0.5).tolist() == [0, 1, 2, 3]
    assert mx.nms3d_normal(boxes, scores, 0.5).tolist() == [0, 3]
    assert mx.nms3d_normal(boxes, scores, 0.51).tolist() == [0, 1, 3]
    assert mx.nms3d_normal(boxes, scores, 0).tolist() == [0]


@pytest.mark.parametrize(
    ("centres", "threshold", "expected"),
    [
        ([(-10, 0), (-12, 0.3)], 0.5, [0]),
        ([(-10, 0), (-12, 0.3)], -0.5, [0]),
        ([(-10, 0), (-12, 0.3)], 0.2, [0, 1]),
        ([(10, 0), (12, 0.3)], 0.5, [0, 1]),
        ([(10, 0), (50, 30)], 10.5, [0]),
        ([(-10, 0), (-14, 0), (-18, 0), (-22, 0), (-26, 0)], 0.5, [0, 2, 4]),
        ([], 0.5, []),
    ],
)
def test_nms3d_on_sight(mx, centres, threshold, expected):
    boxes = torch.tensor([[x, y, 0, 1, 1, 1, 0.5] for x, y in centres]).view(-1, 7)
    assert mx.nms3d_on_sight(boxes, -torch.arange(len(boxes)).float(), threshold).tolist() == expected


def test_the_two_rules_for_points(mx):
    assert_identical(mx.points_in_box(CUBE, PROBES), torch.tensor([[0, 0, -1, -1, 0]]).int())
    assert_identical(mx.npu_points_in_box(boxes=CUBE, pt=PROBES), mx.points_in_box(CUBE, PROBES))
    assert_identical(mx.points_in_boxes_all(CUBE, PROBES)[..., 0], torch.tensor([[0, 1, 1, 1, 0]]).int())


@pytest.mark.parametrize(
    ("bottom", "height", "inside"),
    [
        (0, 0, [0, 1, 0]),
        (3.5, 0, [0, 1, 0]),
        (0, 1e18, [0, 1, 1]),
        (1.5, 1e18, [0, 1, 1]),
        (1.5, math.inf, [0, 1, 1]),
    ],
)
def test_flat_and_tall_boxes_start_at_their_bottom_face(mx, bottom, height, inside):
    box = torch.tensor([[[0.0, 0, bottom, 2, 2, height, 0]]])
    points, features = torch.tensor([[[0, 0, bottom + up] for up in (-1e-3, 0, 1e-3)]]), torch.eye(3)[None]
    assert mx.points_in_boxes_all(box, points).flatten().tolist() == inside
    assert mx.roipoint_pool3d(3, points, features, box)[0][0, 0, :, 3:].amax(dim=0).tolist() == inside
    lower, upper = mx.roiaware_pool3d(box[0], points[0], features[0], (1, 1, 2), 9, 0).view(2, 3).tolist()
    assert (lower, upper) == (inside, [0, 0, 0])


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("size", "expected"), [(0, [-1, 0, -1]), (math.inf, [0, 0, 0]), (-1, [-1, -1, -1])])
def test_a_centred_box_may_be_flat_or_endless(mx, axis, size, expected):
    box, points = torch.tensor([[[5.0, 5, 5, 2, 2, 2, 0]]]), torch.full((1, 3, 3), 5.0)
    box[..., 3 + axis] = size
    points[0, :, axis] += torch.tensor([-1e-3, 0, 1e-3])
    assert mx.points_in_box(box, points).tolist() == [expected]


def test_the_corners_of_a_convex_outline_may_come_in_any_order(mx):
    """Any four points of a 3 x 3 lattice, of which some repeat or are in line."""
    corners = torch.tensor(list(itertools.product(itertools.product(range(3), repeat=2), repeat=4))).double()
    first, second, third = (corners.roll(shift, dims=1) for shift in range(3))
    triangles = torch.linalg.det(torch.stack([second - first, third - first], dim=-1)).abs().round() / 2
    hulls = triangles.sum(dim=1) / 2  # the four triangles cover the hull twice
    is_concave = (triangles.amax(dim=1) == hulls) & (triangles > 0).all(dim=1)
    around = torch.tensor([[-1.0, -1, 3, -1, -1, 3, 3, 3]]).double()  # row by row
    areas = mx.box_iou_quadri(around, corners.flatten(1), "iof")[0] * 16
    torch.testing.assert_close(areas[~is_concave], hulls[~is_concave])
    outlines = torch.linalg.det(torch.stack([first, second], dim=-1)).sum(dim=1).abs() / 2
    torch.testing.assert_close(areas[is_concave], outlines[is_concave])


@pytest.mark.parametrize(
    ("slots", "mode", "expected"), [(3, 0, [2, 8]), (3, 1, [2, 6]), (2, 0, [2, 4]), (1, 1, [0, 0])]
)
def test_a_cell_holds_one_point_less_than_its_slots(mx, slots, mode, expected):
    features = torch.tensor([[1.0], [2], [4], [8], [16]])
    pooled = mx.roiaware_pool3d(CUBE[0], PROBES[0], features, (1, 1, 2), slots, mode)
    assert_identical(pooled, torch.tensor(expected).float().view(1, 1, 1, 2, 1))


def test_cell_borders_go_up_and_the_sides_stay_out(mx):
    points = torch.tensor([[x, 0, 0.5] for x in (-2, -1, 0, 1, 2)])
    features = torch.tensor([[9.0], [1], [2], [3], [9]], requires_grad=True)
    pooled = mx.roiaware_pool3d(torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]]), points, features, (4, 1, 1), 9, 0)
    assert pooled.flatten().tolist() == [0, 1, 2, 3]
    assert torch.autograd.grad(pooled.sum(), features)[0].flatten().tolist() == [0, 1, 1, 1, 0]


def test_pooled_points_lead_with_their_positions(mx):
    boxes, features = torch.cat([CUBE, CUBE + 9], dim=1), torch.arange(5.0).view(1, 5, 1)
    pooled, is_empty = mx.RoIPointPool3d(4)(PROBES, features, boxes)
    assert_identical(pooled[0, 0], torch.cat([PROBES, features], dim=-1)[0, [1, 2, 3, 1]])
    assert not pooled[0, 1].any()
    assert_identical(is_empty, torch.tensor([[0, 1]]).int())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mx: mx.boxes_iou_bev(A, B), r"boxes_iou_bev: boxes must be \[\.\.\., 7\], got \[1, 5\]"),
        (lambda mx: mx.boxes_overlap_bev(A, CUBOID_B), r"boxes must be \[\.\.\., 5\], got \[1, 7\]"),
        (lambda mx: mx.boxes_iou_bev(CUBOID_A.int(), CUBOID_B), "must be floating point, got torch.int32"),
        (lambda mx: mx.npu_rotated_iou(A, B), r"must be \[B, N, 5\] and \[B, K, 5\]"),
        (lambda mx: mx.diff_iou_rotated_2d(A, B), r"must be \[B, N, 5\] twice"),
        (lambda mx: mx.nms3d_normal(A, A[:, 0], 0.5), r"boxes must be \[\.\.\., 7\]"),
        (lambda mx: mx.nms3d_on_sight(A, A[:, 0], 0.5), r"boxes must be \[1, 7\]"),
        (lambda mx: mx.points_in_boxes_all(PROBES, CUBE), r"boxes must be \[\.\.\., 7\], got \[1, 5, 3\]"),
        (lambda mx: mx.roiaware_pool3d(CUBE[0], PROBES[0], PROBES[0], 2, 9, 2), "mode must be 0 or 1"),
        (lambda mx: mx.roiaware_pool3d(CUBE[0], PROBES[0], PROBES[0], 2, 0, 0), "at least 1, got 0"),
        (
            lambda mx: mx.roipoint_pool3d(4, PROBES, PROBES[:, :2], CUBE),
            r"must be \[B, N, 3\] and \[B, N, C\]",
        ),
    ],
)
def test_bad_arguments(mx, call, message):
    with pytest.raises(ValueError, match=message):
        call(mx)


@pytest.mark.mmcv
def test_the_bottom_rule_is_that_of_mmcv(mx):
    from mmcv import ops

    points, boxes = (torch.rand(2, 3000, 3) * 24).round() / 4, (torch.rand(2, 20, 7) * 12).round() / 2
    boxes[:, ::2, 6] = 0  # so that points lie on faces
    boxes[:, ::3, 5] = 0
    assert_identical(mx.points_in_boxes_all(boxes, points), ops.points_in_boxes_cpu(points, boxes))
