"""What the generic suite cannot check of `center_targets` and `draw_heatmaps`."""

import pytest
import torch
from torch.testing import assert_close

import driveops
from driveops_testing.op_db import OPERATORS

pytestmark = pytest.mark.usefixtures("variant")

OP = OPERATORS["center_targets"]


def test_targets_decode_to_their_boxes():
    boxes = torch.rand(2, 50, 9) * torch.tensor([40, 20, 2, 5, 5, 5, 3, 1, 1]) - torch.eye(9)[0] * 20
    labels = torch.randint(3, (2, 50))
    targets = driveops.center_targets(boxes, labels, (1, 2), (25, 50), (0.2, 0.2), (-20, 0), stride=4)
    assert targets.mask.sum() == 100
    samples = targets.mask.nonzero()[:, 0]
    chosen, indices, rows = (
        each[targets.mask] for each in (targets.box_indices, targets.indices, targets.regression)
    )
    centers = (torch.stack([indices % 50, indices // 50], dim=1) + rows[:, :2]) * 0.8 - torch.tensor([20, 0])
    yaws = torch.atan2(rows[:, 6:7], rows[:, 7:8])
    decoded = torch.cat([centers, rows[:, 2:3], rows[:, 3:6].exp(), yaws, rows[:, 8:]], dim=1)
    assert_close(decoded, boxes[samples, chosen])
    assert (targets.heatmaps.flatten(2)[samples, labels[samples, chosen], indices] == 1).all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 2.0**50, -(2.0**100)])
@pytest.mark.parametrize("truncate", [False, True])
def test_an_extreme_value_in_each_column(value, truncate):
    arguments = OP.arguments(boxes=90) | {"truncate": truncate}
    for column in range(10):
        arguments["boxes"][:, column::11, column] = value
    actual = driveops.center_targets(**arguments)
    expected = driveops.reference.center_targets(**arguments)
    assert_close(actual, expected, equal_nan=True)
    assert actual.heatmaps.isfinite().all()


def test_a_center_just_before_the_map():
    boxes, labels = torch.tensor([[[-0.25, 1, 0, 1, 1, 1, 0]]]), torch.zeros(1, 1, dtype=torch.int64)
    floored, truncated = (
        driveops.center_targets(boxes, labels, 1, 4, (1, 1), (0, 0), truncate=truncate)
        for truncate in (False, True)
    )
    assert (floored.mask.item(), floored.cells.flatten().tolist(), floored.heatmaps.any()) == (
        False,
        [-1, 1],
        False,
    )
    assert (truncated.mask.item(), truncated.indices.item(), truncated.regression[0, 0, 0, 0]) == (
        True,
        4,
        -0.25,
    )


def test_cells_and_radii_at_the_ends_of_int64():
    low, high = torch.iinfo(torch.int64).min, torch.iinfo(torch.int64).max
    cells, radii = torch.tensor([[[low, high], [high, 0], [0, 0], [0, 0]]]), torch.tensor([[5, 7, low, high]])
    heatmaps = driveops.draw_heatmaps(cells, radii, torch.arange(4)[None], 4, (3, 5))
    assert torch.equal(heatmaps, torch.tensor([0.0, 0, 0, 1]).view(1, 4, 1, 1).expand(1, 4, 3, 5))
