"""Assignments are optimal, by brute force and by a certificate. A matrix without one is refused."""

import itertools

import pytest
import torch
from cost_matrices import KINDS

from driveops import linear_assignment, reference
from driveops_testing.opinfo import DEVICES_WITH_CUDA_KERNELS

pytestmark = pytest.mark.usefixtures("variant")

INF, LARGEST = torch.inf, torch.finfo(torch.float64).max
each_kind = pytest.mark.parametrize("kind", KINDS)


def wide_form(cost, columns):
    """The matrix with no more rows than columns, and each row's column. No column may be taken twice."""
    rows = (columns != -1).nonzero()[:, 0]
    assert len(rows) == len(columns[rows].unique()) == min(cost.shape)
    assert columns.min() >= -1
    return (
        (cost.double(), columns)
        if len(rows) == len(cost)
        else (cost.double().T, rows[columns[rows].argsort()])
    )


@each_kind
def test_no_assignment_is_cheaper(kind):
    for size in (1, 4), (4, 1), (3, 6), (6, 4), (6, 6):
        costs = torch.stack([KINDS[kind](*size) for _ in range(3)])
        choices = torch.tensor(list(itertools.permutations(range(max(size)), min(size))))
        for matrix, result in zip(costs, linear_assignment(costs), strict=True):
            cost, columns = wide_form(matrix, result)
            rows = torch.arange(len(cost))
            assert cost[rows, columns].sum() <= cost[rows, choices].sum(1).min() + 1e-7


@each_kind
@pytest.mark.parametrize("size", [(21, 21), (17, 33), (35, 16), (270, 9)], ids=str)
def test_dual_variables_prove_it_optimal(kind, size):
    matrix = KINDS[kind](*size)
    cost, columns = wide_form(matrix, linear_assignment(matrix[None])[0])
    paid = cost.gather(1, columns[:, None])
    column_duals = cost.new_zeros(cost.shape[1])
    for _ in range(len(cost) + 1):  # Bellman and Ford's rounds
        column_duals = column_duals.minimum((cost - paid + column_duals[columns, None]).amin(0))
    row_duals = paid - column_duals[columns, None]
    assert (row_duals + column_duals <= cost + 1e-6).all()
    assert row_duals.sum() + column_duals.sum() >= paid.sum() - 1e-6


@each_kind
def test_ties_fall_as_in_the_reference_whichever_side_a_count_makes_shorter(kind):
    counts = torch.tensor([0, 1, 8, 9, 10, 18])
    cost = torch.full((len(counts), 9, 19), torch.nan, dtype=torch.float64)
    for matrix, count in zip(cost, counts.tolist(), strict=True):
        matrix[:, :count] = KINDS[kind](9, count)
    assert torch.equal(linear_assignment(cost, counts), reference.linear_assignment(cost, counts))


@pytest.mark.parametrize("size", [(1450, 4), (4, 1500), (32768, 2)], ids=str)
def test_long_sides_at_and_past_a_gpus_shared_memory(size):
    cost = torch.stack([KINDS["coinciding"](*size) for _ in range(2)])
    assert torch.equal(linear_assignment(cost), reference.linear_assignment(cost))


def test_huge_costs_are_taken_where_no_sum_needs_them():
    cost = torch.tensor([[LARGEST, 1, 2], [LARGEST, 1, LARGEST], [-1e299, 0, LARGEST]], dtype=torch.float64)
    assert linear_assignment(cost[None]).tolist() == [[2, 1, 0]]
    assert linear_assignment(torch.tensor([[[3e38, 3e38], [-3e38, 3e38]]])).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("cost", "count", "message"),
    [
        ([[0, 1], [1, 0], [5, torch.nan]], 2, r"cost must be finite or \+inf, got nan at \[2, 1\]"),
        ([[0, 1, 2], [1, 0, -INF]], 3, r"cost must be finite or \+inf, got -inf at \[1, 2\]"),
        ([[torch.nan] * 3] * 3, 3, r"cost must be finite or \+inf, got nan at \[0, 0\]"),
        ([[1, 2], [INF, INF]], 2, r"cost must be feasible, got \+inf in every assignment"),
        (
            [[1, INF, INF], [2, INF, INF], [3, 4, 5]],
            3,
            r"cost must be feasible, got \+inf in every assignment",
        ),
        ([[INF, 1], [INF, 2]], 1, r"cost must be feasible, got \+inf in every assignment"),
        (
            [[LARGEST, -LARGEST], [LARGEST, -LARGEST]],
            2,
            "cost must be feasible with sums within 1e300, got .*",
        ),
        ([[0, LARGEST], [1e300, LARGEST]], 2, "cost must be feasible with sums within 1e300, got .*"),
        ([[1, 2]], 3, "counts must be from 0 to 2, got 3"),
        ([[1, 2]], -1, "counts must be from 0 to 2, got -1"),
        ([[1, 2]], 2**32 + 1, "counts must be from 0 to 2, got 4294967297"),
    ],
)
def test_a_matrix_without_a_result_is_refused(cost, count, message):
    bad = torch.tensor(cost, dtype=torch.float64)
    good = torch.rand_like(bad)
    arguments = torch.stack([good, bad, good]), torch.tensor([bad.shape[1], count, bad.shape[1]])
    if "cpu" in DEVICES_WITH_CUDA_KERNELS:
        (expected,) = reference.linear_assignment(good[None]).tolist()
        assert linear_assignment(*arguments).tolist() == [expected, [-2] * len(bad), expected]
    else:
        with pytest.raises(ValueError, match=f"^linear_assignment: {message} in matrix 1$"):
            linear_assignment(*arguments)
