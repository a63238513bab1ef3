import math

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

from driveops import roi_aware_pool_3d
from driveops_testing.operators.roi_aware_pool_3d import OP

pytestmark = pytest.mark.usefixtures("variant")


def in_one_cell(values, **options):
    """The result and the gradient for points that all lie in one cell."""
    arguments = {"features": torch.tensor(values).view(1, -1, 1), "points": torch.zeros(1, len(values), 3)}
    arguments |= {"boxes": torch.tensor([[[0.0, 0, 0, 1, 1, 1, 0]]]), "output_size": 1} | options
    results = evaluate(roi_aware_pool_3d, arguments, ["features"], torch.ones_like)
    return results["output"].item(), results["features"].flatten().tolist()


def test_cells_run_along_length_width_and_height():
    box = torch.tensor([[[10, 20, 5, 8, 6, 4, math.pi / 2]]])
    pooled = roi_aware_pool_3d(torch.ones(1, 1, 1), torch.tensor([[[10.5, 23.5, 3.5]]]), box, (4, 3, 2))
    assert pooled.nonzero().tolist() == [[0, 0, 3, 1, 0, 0]]


def test_a_border_belongs_to_the_higher_cell_and_the_far_face_to_the_last():
    points = torch.tensor([[[x, 0.0, 0] for x in (-3, -1, 1, 3)]])
    box = torch.tensor([[[0.0, 0, 0, 6, 1, 1, 0]]])
    assert roi_aware_pool_3d(points[..., :1], points, box, (3, 1, 1), mode="mean").flatten().tolist() == [
        -3,
        -1,
        2,
    ]


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([-5.0, -2, -2], {}, (-2, [0, 1, 0])),
        ([-math.inf, -math.inf], {}, (-math.inf, [1, 0])),
        ([1.0, 3, 9], {"max_points": 2}, (3, [0, 1, 0])),
        ([1.0, 3, 9], {"max_points": 2, "mode": "mean"}, (2, [0.5, 0.5, 0])),
        ([1.0], {"max_points": 0}, (0, [0])),
    ],
)
def test_hand_worked_values(values, options, expected):
    assert in_one_cell(values, **options) == expected


def test_nan_is_the_maximum():
    value, gradient = in_one_cell([1, math.nan, math.inf, math.nan])
    assert math.isnan(value)
    assert gradient == [0, 1, 0, 0]


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("max_points", [None, 255, 256, 257])
def test_cells_that_fill_over_many_points(mode, max_points):
    arguments = OP.arguments(torch.bfloat16, batch=1, points=1500, boxes=35, cells_x=2, cells_y=1, cells_z=1)
    arguments["points"] /= 4
    assert_matches_reference(OP, arguments | {"mode": mode, "max_points": max_points})


def test_a_batch_equals_its_samples():
    arguments = OP.arguments() | {"mode": "mean"}
    whole = evaluate(OP, arguments, OP.variables, torch.detach)
    for sample in slice(0, 1), slice(1, 2):
        part = arguments | {name: arguments[name][sample] for name in ("features", "points", "boxes")}
        assert_identical(
            evaluate(OP, part, OP.variables, torch.detach),
            {name: value[sample] for name, value in whole.items()},
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.zeros(2, 149, 3)}, r"points must be \[B=2, N=150, 3\], got \[2, 149, 3\]"),
        ({"boxes": torch.zeros(2, 9, 9)}, r"boxes must be \[B=2, M, 7\], got \[2, 9, 9\]"),
        ({"output_size": (2, 2)}, r"output_size must be 3 integers, each from 1 to 1024, got \[2, 2\]"),
        ({"output_size": 0}, r"output_size must be 3 integers, each from 1 to 1024, got \[0, 0, 0\]"),
        ({"mode": "avg"}, r"mode must be one of \('max', 'mean'\), got 'avg'"),
        ({"max_points": -2}, "max_points must be at least 0, got -2"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^roi_aware_pool_3d: {message}"):
        roi_aware_pool_3d(**OP.arguments() | change)
