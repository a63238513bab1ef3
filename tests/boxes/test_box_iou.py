import math

import pytest
import torch
from degenerate_pairs import FAMILIES, corners, exact_iou, pairs
from harness import assert_identical, assert_matches_reference, evaluate

from driveops import box_iou_3d, box_iou_quadrilateral, box_iou_rotated
from driveops_testing.operators import box_iou_3d as cuboid_record
from driveops_testing.operators import box_iou_quadrilateral as quadrilateral_record
from driveops_testing.operators.box_iou_rotated import OP

each_family = pytest.mark.parametrize("family", FAMILIES)
each_shape = pytest.mark.parametrize(
    "op", [OP, cuboid_record.OP, quadrilateral_record.OP], ids=lambda op: op.name
)


def as_quadrilaterals(boxes):
    return torch.tensor(
        [[value / w for x, y, w in corners(box) for value in (x, y)] for box in boxes.tolist()],
        dtype=torch.float64,
    )


def test_hand_worked_values():
    first, second = torch.tensor(
        [[[0, 0, 4, 2, 0.5], [0, 0, 4, 2, -0.5]], [[1, 1, 4, 2, 0], [0, 0, 1, 1, 0]]]
    )
    assert box_iou_rotated(first, second, mode="intersection")[:, 0].tolist() == pytest.approx(
        [3.677948, 2.601040]
    )
    assert box_iou_rotated(first, second)[0].tolist() == pytest.approx([0.298485, 1 / 8], abs=1e-6)
    assert box_iou_rotated(second, first, mode="iof")[:, 0].tolist() == pytest.approx([3.677948 / 8, 1])


def test_a_shorter_box_on_the_same_lines():
    """mmcv gives 0.308."""
    boxes = torch.tensor([[10, 5, 4.5, 1.8, 0.03], [10, 5, 4.0, 1.8, 0.03]])
    assert box_iou_rotated(boxes, boxes).flatten().tolist() == pytest.approx([1, 8 / 9, 8 / 9, 1])


def test_a_huge_box_holds_a_small_one_in_either_order():
    boxes = torch.tensor([[0, 0, 1e9, 1e9, 0], [3, 4, 1, 1, 0.3]])
    assert box_iou_rotated(boxes, boxes.flip(0), mode="intersection", paired=True).tolist() == pytest.approx(
        [1, 1]
    )


def assert_family_is_exact(family, count):
    first, second = pairs(family, count)
    results = evaluate(box_iou_rotated, {"boxes1": first, "boxes2": second, "paired": True}, OP.variables)
    assert all(result.isfinite().all() for result in results.values())
    ious = results["output"]
    assert 0 <= ious.min() <= ious.max() <= 1
    listed = zip(first.tolist(), second.tolist(), strict=True)
    exact = torch.tensor(
        [exact_iou(corners(one), corners(other)) for one, other in listed], dtype=torch.float64
    )
    torch.testing.assert_close(ious.double(), exact, rtol=0, atol=1e-7)


@each_family
@pytest.mark.usefixtures("variant")
def test_degenerate_pairs(family):
    assert_family_is_exact(family, 500)


@each_family
@pytest.mark.large
def test_a_million_degenerate_pairs(family):
    assert_family_is_exact(family, 77_000)


@each_family
def test_quadrilaterals_of_the_same_pairs(family):
    first, second = pairs(family, 100)
    arguments = {"boxes1": as_quadrilaterals(first), "boxes2": as_quadrilaterals(second), "paired": True}
    results = evaluate(box_iou_quadrilateral, arguments, OP.variables)
    assert all(result.isfinite().all() for result in results.values())
    torch.testing.assert_close(
        results["output"].float(), box_iou_rotated(first, second, paired=True), rtol=0, atol=1e-6
    )


@each_family
def test_order_and_unit_do_not_matter(family):
    first, second = pairs(family, 500)
    ious = box_iou_rotated(first, second, paired=True)
    torch.testing.assert_close(box_iou_rotated(second, first, paired=True), ious, rtol=0, atol=1e-7)
    unit = torch.tensor([2.0**-30] * 4 + [1])
    assert_identical(box_iou_rotated(first * unit, second * unit, paired=True), ious)


@pytest.mark.usefixtures("variant")
def test_boxes_that_are_apart_give_exactly_zero():
    arguments = OP.arguments(torch.float64, rows=100, columns=100)
    apart = OP.reference(**arguments) == 0
    assert apart.sum() > 3000
    assert_identical(OP(**arguments) == 0, apart)


@each_shape
def test_a_perfect_match_has_no_gradient(op):
    boxes = op.arguments(torch.float64)["boxes1"]
    results = evaluate(op, {"boxes1": boxes, "boxes2": boxes, "paired": True}, op.variables)
    torch.testing.assert_close(results.pop("output"), torch.ones(len(boxes)).double(), rtol=0, atol=1e-14)
    assert all(gradient.abs().max() < 1e-12 for gradient in results.values())


@pytest.mark.parametrize("angle", [0, 0.03, math.pi / 2])
def test_the_gradient_on_a_shared_line_is_the_mean_of_both_sides(angle):
    boxes = torch.tensor([[[10, 5, 4.5, 1.75, angle]], [[10, 5, 4, 1.75, angle]]], dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda both: box_iou_rotated(*both), boxes.requires_grad_(), atol=1e-5)


@each_shape
@pytest.mark.usefixtures("variant")
def test_aligned_is_the_diagonal(op):
    for options in op.options:
        arguments = op.arguments(rows=37, columns=37) | options
        assert_matches_reference(op, arguments | {"paired": True})
        assert_identical(op(**arguments, paired=True), op(**arguments).diagonal())


@each_shape
@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_box_that_is_not_finite_gives_nan_and_spoils_no_other_pair(op, value):
    clean = op.arguments()
    clean["boxes2"][0] = 0  # an empty box is no exception
    for column in range(clean["boxes1"].shape[1]):
        spoiled = clean | {"boxes1": clean["boxes1"].clone()}
        spoiled["boxes1"][3, column] = value

        def without_that_row(output):
            return torch.ones_like(output).index_fill(0, torch.tensor(3), 0)

        expected = evaluate(op, clean, op.variables, without_that_row)
        expected["output"][3] = math.nan
        assert_identical(evaluate(op, spoiled, op.variables, without_that_row), expected)
        assert evaluate(op, spoiled, op.variables, torch.ones_like)["boxes1"][3].isnan().all()


@each_shape
def test_extreme_finite_boxes_stay_within_range(op):
    values = torch.tensor([-3e38, -1e20, -1, 0, 1e-44, 1e-30, 1, 5, 1e20, 3e38])
    boxes = values[torch.randint(len(values), (2, 200, op.arguments()["boxes1"].shape[1]))]
    for mode in "iou", "iof":
        ious = op(boxes1=boxes[0], boxes2=boxes[1], mode=mode)
        assert 0 <= ious.min() <= ious.max() <= 1


@pytest.mark.parametrize("sides", [(0, 2, 2), (-2, 2, 2), (-2, -2, 2), (2, -2, -2), (2, 2, 0), (2, 2, -2)])
def test_a_box_without_a_side_is_empty(sides):
    boxes = torch.tensor([[0.0, 0, 0, *sides, 0.3], [0, 0, 0, 3, 3, 3, 0]])
    assert box_iou_3d(boxes, boxes).tolist() == [[0, 0], [0, 1]]


def test_quadrilaterals_that_are_no_rectangles():
    """mmcv finds the second inside the first."""
    trapezium, beside, triangle, dart = (
        [0, 0, 4, 0, 3, 2, 1, 2],
        [0.1, 1.5, 0.4, 1.5, 0.4, 1.9, 0.1, 1.9],
        [0, 0, 4, 0, 4, 0, 2, 1],
        [0, 0, 2, 1, 4, 0, 2, 2],
    )
    quads = torch.tensor([trapezium, beside, triangle, dart])
    expected = torch.tensor([[6, 0, 2, 2], [0, 0.12, 0, 0], [2, 0, 2, 0], [2, 0, 0, 2]])
    torch.testing.assert_close(box_iou_quadrilateral(quads, quads, mode="intersection"), expected)


@pytest.mark.usefixtures("variant")
def test_counts_around_each_width():
    for rows, columns in (63, 31), (64, 32), (65, 33), (2, 4095), (2, 4097):
        assert_matches_reference(OP, OP.arguments(rows=rows, columns=columns))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes1": torch.zeros(3, 4)}, r"boxes1 must be \[M, 5\], got \[3, 4\]"),
        ({"boxes2": torch.zeros(3, 7)}, r"boxes2 must be \[N, 5\], got \[3, 7\]"),
        ({"paired": True}, r"boxes2 must be \[M=9, 5\], got \[11, 5\]"),
        ({"mode": "giou"}, "mode must be one of .*'intersection'.*, got 'giou'"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^box_iou_rotated: {message}"):
        box_iou_rotated(**OP.arguments() | change)


@pytest.mark.mmcv
@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_equals_mmcv_on_boxes_in_general_position(mode):
    from mmcv import ops

    boxes = OP.arguments(**OP.large_sizes).values()
    torch.testing.assert_close(
        box_iou_rotated(*boxes, mode=mode), ops.box_iou_rotated(*boxes, mode), rtol=0, atol=1e-5
    )


@each_shape
@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("share", [0.1, 0.3, 0.6])
def test_a_value_does_not_depend_on_how_many_others_are_near(op, share):
    boxes1, boxes2 = op.arguments(rows=3, columns=333).values()
    is_near = torch.rand(333) < share
    is_position = (torch.arange(boxes2.shape[1]) < 2) | (op is quadrilateral_record.OP)
    some_far = boxes2 + 1e4 * (is_position & ~is_near[:, None])
    expected = op(boxes1=boxes1, boxes2=boxes2) * is_near
    assert expected.any()
    assert_identical(op(boxes1=boxes1, boxes2=some_far), expected)
