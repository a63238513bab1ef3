"""What the suite leaves open: padding, the three forms of clouds, and an oracle that does not use `knn`."""

import math

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

from driveops import chamfer_distance, grad
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.op_db import OPERATORS

CHAMFER = OPERATORS["chamfer_distance"]


def by_all_pairs(points, targets):
    table = (points[..., None, :] - targets[..., None, :, :]).square().sum(dim=-1)
    return torch.stack([table.amin(dim=-1).mean(dim=-1), table.amin(dim=-2).mean(dim=-1)], dim=-1)


def clouds(*batch, columns=3):
    sizes = {"points": 70, "targets": 45}
    return {name: torch.randn(*batch, size, columns, dtype=torch.float64) for name, size in sizes.items()}


@pytest.mark.parametrize("columns", [1, 2, 3, 4, 12])
@pytest.mark.parametrize("batch", [(), (3,)], ids=["single", "batched"])
@pytest.mark.usefixtures("variant")
def test_equals_a_table_of_all_pairs(batch, columns):
    arguments = clouds(*batch, columns=columns)
    actual, expected = (
        evaluate(each, arguments, CHAMFER.variables) for each in (chamfer_distance, by_all_pairs)
    )
    torch.testing.assert_close(actual, expected)
    assert chamfer_distance(*(each.to("meta") for each in arguments.values())).shape == (*batch, 2)


@pytest.mark.usefixtures("variant")
def test_padded_and_stacked_clouds_are_each_on_their_own():
    padded, counts = clouds(2), {"points": [70, 9], "targets": [1, 45]}
    own = {name: [cloud[:n] for cloud, n in zip(padded[name], counts[name], strict=True)] for name in padded}
    expected = torch.stack(list(map(by_all_pairs, *own.values())))
    stacked = chamfer_distance(
        *map(torch.cat, own.values()),
        point_counts=torch.tensor(counts["points"]),
        target_counts=torch.tensor(counts["targets"]),
    )
    torch.testing.assert_close(stacked, expected)
    padded["points"][1, 9:, 2], padded["targets"][0, 1:, 0] = math.nan, -math.inf
    results = evaluate(chamfer_distance, padded, CHAMFER.variables)
    torch.testing.assert_close(results["output"], expected)
    assert not results["points"][1, 9:].any()
    assert_matches_reference(CHAMFER, padded)


def test_a_distance_that_overflows_is_not_taken_for_padding():
    assert chamfer_distance(torch.tensor([[0.0], [1e30]]), torch.ones(1, 1)).tolist() == [math.inf, 1]


@pytest.mark.parametrize("value", [-7, 45, 2**62, -(2**63)])
def test_an_argmax_outside_its_cloud_adds_nothing(value):
    points, targets = clouds(2)["targets"], clouds(2)["targets"]
    gradients = grad.chamfer_distance_backward(
        points.new_ones(2, 2), points, targets, torch.full((180,), value)
    )
    assert_identical(gradients, (torch.zeros_like(points),) * 2)


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["point_counts", "target_counts"])
def test_bad_counts_raise(name):
    arguments = CHAMFER.arguments()
    with pytest.raises(ValueError, match=f"^chamfer_distance: {name} must be sizes that sum to"):
        CHAMFER(**arguments | {name: arguments[name] + 1})


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["point_counts", "target_counts"])
def test_bad_counts_give_nan_and_no_gradient_on_cuda(name):
    arguments = CHAMFER.arguments()
    results = evaluate(CHAMFER, arguments | {name: arguments[name] + 1}, CHAMFER.variables)
    assert results["output"].isnan().all()
    assert not any(results[variable].any() for variable in CHAMFER.variables)


@pytest.mark.cpu
@pytest.mark.parametrize("columns", [3, 16])
@pytest.mark.usefixtures("two_threads")
def test_scratch_follows_the_points_and_not_their_pairs(columns):
    arguments = {name: torch.rand(10_000, columns) for name in CHAMFER.variables}
    scratch = scratch_bytes(lambda: list(evaluate(CHAMFER, arguments, CHAMFER.variables).values()))
    assert scratch < 4 * sum(each.nbytes for each in arguments.values())
