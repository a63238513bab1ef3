"""`knn` in any number of columns: each way to search gives what brute force gives, bit for bit."""

import math
import random

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

from driveops import knn, reference
from driveops_testing.families.clouds import positions
from driveops_testing.op_db import OPERATORS

pytestmark = pytest.mark.usefixtures("variant")

KNN = OPERATORS["knn"]


def assert_exact(points, queries, k, **counts):
    assert_matches_reference(KNN, {"points": points, "queries": queries, "k": k, **counts})


@pytest.mark.parametrize("columns", [1, 2, 4, 5, 8, 9, 16, 17, 64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_each_number_of_columns(columns, dtype):
    """The clouds end inside the CPU's panels of 1,024 rows, and one has more queries than a tile."""
    points, queries = positions(1400, columns=columns).to(dtype), positions(56, columns=columns).to(dtype)
    points[torch.arange(columns), torch.arange(columns)] = queries[1, -1] = math.nan
    points[-1, -1] = queries[2, 0] = math.inf
    counts = {"point_counts": torch.tensor([21, 0, 1379]), "query_counts": torch.tensor([50, 1, 5])}
    for k in 1, 3, 20, 150:
        assert_exact(points, queries, k, **counts)
    assert_exact(points[:90].view(3, 30, -1), queries[:9].view(3, 3, -1), 2)


@pytest.mark.parametrize("columns", [5, 12])
def test_the_last_column_alone_can_decide(columns):
    points = torch.zeros(4, columns)
    points[:, -1] = torch.tensor([3.0, -1, 2, 1])
    squared_distances, indices = knn(points, torch.zeros(1, columns), 5)
    assert (indices.tolist(), squared_distances.tolist()) == ([[1, 3, 2, 0, -1]], [[1, 1, 4, 9, math.inf]])


@pytest.mark.parametrize("columns", [5, 12])
def test_columns_are_summed_in_their_order(columns):
    """In float32, each 1 is lost after 2^24 and none before it."""
    points = torch.ones(2, columns)
    points[0, -1] = points[1, 0] = 2**12
    squared_distances, indices = knn(points, torch.zeros(1, columns), 2)
    assert (indices.tolist(), squared_distances[0, 0].item()) == ([[1, 0]], 2**24)


@pytest.mark.parametrize("seed", range(24))
def test_estimates_that_cancel_overflow_or_underflow_change_nothing(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    dtype = torch.float64 if seed % 3 == 0 else torch.float32
    limits, columns = torch.finfo(dtype), chance.choice([4, 9, 16, 33])
    scale = [1, limits.tiny**0.5 / 300, limits.max**0.5 / 8, limits.max**0.5 * 50][seed % 4]
    spread = chance.choice([1, 1e-2, limits.eps**0.5, 30 * limits.eps])
    rows = (torch.randn(columns, dtype=dtype) + spread * torch.randn(308, columns, dtype=dtype)) * scale
    rows[::7] *= chance.choice([1, 0, 1e-3, 1e3])
    assert_exact(rows[:300], rows[294:], chance.choice([1, 5, 40]))


@pytest.mark.parametrize("columns", [4, 9])
def test_equal_points_come_by_index(columns):
    indices = knn(torch.ones(1100, columns), torch.zeros(2, columns), 70)[1]
    assert_identical(indices, torch.arange(70).expand(2, -1))


@pytest.mark.parametrize("columns", [1, 5, 9])
def test_the_gradient_reaches_every_column(columns):
    arguments = {
        "points": positions(2, 9, columns=columns),
        "queries": positions(2, 4, columns=columns),
        "k": 3,
    }
    actual, expected = (evaluate(each, arguments, ["points", "queries"]) for each in (knn, reference.knn))
    torch.testing.assert_close(actual, expected)
