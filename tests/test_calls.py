"""The counts that the benchmark of whole steps prints."""

import pytest
import torch

import driveops
from driveops_testing.calls import counted_calls

VALUES, MASK = torch.rand(4, 5), torch.tensor([True, False, True, True])
ROWS, SITES = torch.tensor([0, 2]), torch.zeros(1, 4, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "calls", "waits"),
    [
        (lambda: VALUES.T[1:, 0].unsqueeze(0).detach(), 0, 0),
        (lambda: VALUES.exp() + 1, 2, 0),
        (lambda: VALUES[0, 0].item(), 1, 1),
        (lambda: VALUES[ROWS], 1, 0),
        (lambda: VALUES[[0, 2]], 1, 1),
        (lambda: VALUES[MASK], 1, 1),
        (lambda: VALUES.clone().__setitem__(MASK, 0), 2, 0),
        (lambda: VALUES.clone().__setitem__(MASK, VALUES[:3]), 2, 1),
        (lambda: MASK.nonzero(), 1, 1),
        (lambda: VALUES.cpu(), 0, 1),
        (lambda: VALUES.tolist(), 0, 1),
        (lambda: VALUES.new_tensor([1, 2]), 0, 1),
        (lambda: torch.tensor([1, 2], device=VALUES.device), 0, 1),
        (lambda: torch.tensor([1, 2]), 0, 0),
        (lambda: driveops.nms_rotated(VALUES, VALUES[:, 0], 0.5), 3, 1),
        (lambda: driveops.voxelize_dynamic(VALUES, (1, 1, 1), (0, 0, 0, 1, 1, 1)), 1, 1),
        (lambda: driveops.nms_rotated(VALUES, VALUES[:, 0], 0.5, padded=True), 1, 0),
        (lambda: driveops.submanifold_rules(SITES, (4, 4, 4), 1, 3), 1, 0),
        (lambda: driveops.strided_rules(SITES, (4, 4, 4), 1, 3), 1, 1),
        (lambda: driveops.strided_rules(SITES, (4, 4, 4), 1, 3, capacity=8), 1, 0),
    ],
)
def test_calls_and_waits_are_counted(call, calls, waits):
    with counted_calls() as counts:
        call()
    assert (counts.calls.total(), counts.waits.total()) == (calls, waits)
