"""`linear_assignment` and its reference give SciPy's pairs, ties included."""

import pytest
import torch
from cost_matrices import KINDS

import driveops

pytestmark = pytest.mark.models


def assert_scipys(solve, cost):
    from scipy import optimize

    rows, columns = map(torch.from_numpy, optimize.linear_sum_assignment(cost.numpy()))
    assert torch.equal(solve(cost[None])[0], torch.full(cost.shape[:1], -1).index_put((rows,), columns))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("variant")
def test_the_operator(kind):
    for size in [*torch.randint(1, 40, (200, 2)).tolist(), (200, 69), (40, 900), (900, 100), (150, 150)]:
        assert_scipys(driveops.linear_assignment, KINDS[kind](*size))


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference(kind):
    for size in torch.randint(1, 20, (20, 2)).tolist():
        assert_scipys(driveops.reference.linear_assignment, KINDS[kind](*size))
