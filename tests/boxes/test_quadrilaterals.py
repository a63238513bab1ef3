"""Any four points, against exact geometry that shares no method with the kernels or the reference."""

import itertools
from fractions import Fraction

import pytest
import torch
from degenerate_pairs import exact_intersection
from harness import assert_matches_reference, evaluate

import driveops
from driveops import reference
from driveops_testing.operators.box_iou_quadrilateral import OP

SQUARE = [0.25, 0.5, 3, 0.125, 3.25, 3, 0.125, 2.75]
DART = [0, 0, 4, 0, 1, 1, 0, 4]
STEP = Fraction(1, 2**40)


def twice_the_area(a, b, c):
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def cross(a, b, c, d):
    return (
        twice_the_area(a, b, c) * twice_the_area(a, b, d) < 0
        and twice_the_area(c, d, a) * twice_the_area(c, d, b) < 0
    )


def triangles(columns):
    """Two, with signed areas, that add up to the first ring through the corners whose sides do not cross."""
    first, *others = zip(columns[::2], columns[1::2], strict=True)
    rings = ((first, *order) for order in itertools.permutations(others))
    a, b, c, d = next(ring for ring in rings if not cross(*ring) and not cross(*ring[1:], ring[0]))
    return [(twice_the_area(*each), each) for each in ((a, b, c), (a, c, d))]


def exact_iou(columns):
    """Of two quadrilaterals' 16 fractions."""
    unit = max(column.denominator for column in columns)
    first, second = (triangles([int(each * unit) for each in half]) for half in (columns[:8], columns[8:]))

    def anticlockwise(area, corners):
        return [(x, y, 1) for x, y in (corners if area > 0 else corners[::-1])]

    common = abs(
        sum(
            exact_intersection(anticlockwise(*one), anticlockwise(*other))
            * (1 if one[0] * other[0] > 0 else -1)
            for one, other in itertools.product(first, second)
            if one[0] and other[0]
        )
    )
    sizes = sum(Fraction(abs(one + other), 2) for (one, _), (other, _) in (first, second))
    return common / (sizes - common) if common > 2**-300 else 0


def exact_results(pairs, with_derivatives=True):
    """The IoUs of `[M, 16]`, and the means of their derivatives on either side."""
    rows = [list(map(Fraction, row)) for row in pairs.tolist()]

    def derivative(row, column):
        above, below = ([*row[:column], row[column] + step, *row[column + 1 :]] for step in (STEP, -STEP))
        return (exact_iou(above) - exact_iou(below)) / (2 * STEP)

    columns = range(16 if with_derivatives else 0)
    table = [[exact_iou(row), *(derivative(row, column) for column in columns)] for row in rows]
    return torch.tensor([list(map(float, row)) for row in table], dtype=torch.float64)


def results(module, pairs):
    arguments = {"boxes1": pairs[:, :8], "boxes2": pairs[:, 8:], "paired": True}
    iou, *gradients = evaluate(
        module.box_iou_quadrilateral, arguments, OP.variables, torch.ones_like
    ).values()
    return torch.cat([iou[:, None], *gradients], dim=1).double()


def in_each_order(corners):
    return torch.tensor(corners).view(4, 2)[torch.tensor(list(itertools.permutations(range(4))))].flatten(1)


def test_values_and_gradients_of_any_corners_in_any_order():
    """Of four random points, about a quarter go round a convex shape, and a third round a concave one."""
    darts = torch.cat([in_each_order(DART), in_each_order(SQUARE)], dim=1)
    pairs = torch.cat([torch.rand(40, 16) * 4, darts, darts[::3].roll(8, dims=1)])
    expected = exact_results(pairs)
    assert (expected[:, 0] > 0).sum() > 60
    torch.testing.assert_close(results(reference, pairs.double()), expected, rtol=0, atol=1e-10)
    torch.testing.assert_close(results(driveops, pairs.double()), expected, rtol=0, atol=1e-10)
    torch.testing.assert_close(results(driveops, pairs), expected, rtol=2e-7, atol=2e-7)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_all_pairs_of_any_corners(dtype):
    boxes1, boxes2 = torch.rand(2, 37, 8, dtype=dtype) * 4
    for options in OP.options:
        assert_matches_reference(OP, {"boxes1": boxes1, "boxes2": boxes2} | options)


@pytest.mark.parametrize("module", [driveops, reference], ids=["kernel", "reference"])
def test_corners_on_a_small_lattice(module):
    """So they repeat, and lie on their own sides and on the other's."""
    pairs = torch.randint(4, (600, 16)).double()
    actual = results(module, pairs)
    assert actual.isfinite().all()
    torch.testing.assert_close(
        actual[:, :1], exact_results(pairs, with_derivatives=False), rtol=0, atol=1e-13
    )


def test_a_rectangle_is_the_same_in_every_order_of_its_corners():
    rectangles = in_each_order([0.0, 0, 4, 0, 4, 2, 0, 2])
    assert (driveops.box_iou_quadrilateral(rectangles, rectangles) == 1).all()


def test_a_perfect_match_of_concave_ones_has_no_gradient():
    actual = results(driveops, in_each_order(DART).double().repeat(1, 2))
    torch.testing.assert_close(actual, torch.eye(17).double()[0].expand(24, -1), rtol=0, atol=1e-14)


def test_a_side_along_a_concave_corner_gets_the_mean_of_both_derivatives():
    """The bottom lies on the side from (4, 1) to (1, 1), and goes on inside."""
    pairs = torch.tensor([[0.5, 1, 2, 1, 2, 3, 0.5, 3, 0, 0, 4, 1, 1, 1, 0, 4]]).double()
    torch.testing.assert_close(results(driveops, pairs), exact_results(pairs), rtol=0, atol=1e-10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("fourth", [(1.5, 3.5), (0.8, 1.9)], ids=["repeated", "on_a_side"])
def test_a_triangle_up_to_rounding(dtype, fourth):
    """Its fourth corner is a few steps off in any direction, which makes it convex, concave or crossed."""
    pairs = torch.tensor([[-7.7, 0.4, *SQUARE[2:], 0.1, 0.3, 4, 0.7, 1.5, 3.5, *fourth]], dtype=dtype)
    exact = exact_results(pairs)
    steps = torch.cartesian_prod(*[torch.arange(-4, 5)] * 2) * torch.finfo(dtype).eps
    pairs = pairs.repeat(len(steps), 1)
    pairs[:, 14:] += steps
    # Two corners that meet share their gradient, so only their sum is the same for all.
    actual, exact = (
        torch.cat([each[:, :13], each[:, 13:15] + each[:, 15:]], dim=1)
        for each in (results(driveops, pairs), exact)
    )
    torch.testing.assert_close(actual, exact.expand_as(actual), rtol=0, atol=1e-6)
