"""`vector_pool`, and the searches whose borders count."""

import math

import pytest
import torch
from harness import assert_identical, assert_matches_reference

import driveops
from driveops import cube_pairs, radius_pairs, vector_pool
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.families.clouds import positions
from driveops_testing.op_db import OPERATORS

pytestmark = pytest.mark.usefixtures("variant")

POOL, CUBE, BALL = (OPERATORS[name] for name in ("vector_pool", "cube_pairs", "radius_pairs"))
MODES = pytest.mark.parametrize("mode", ["mean", "sum", "first"])


# On the CPU, clouds of up to 256, 512 or 1024 points are scanned, and larger ones get a tree.
@pytest.mark.parametrize("count", [253, 1100])
@pytest.mark.parametrize("limit", [None, 5, 70])
def test_a_cube_on_a_lattice_has_the_points_of_integer_arithmetic(count, limit):
    steps = torch.randint(-4, 4, (count, 3))
    hits = (steps[:9, None] - steps).abs().amax(dim=2) <= 3
    expected = (hits & (hits.cumsum(dim=1) <= (limit or count))).nonzero().T
    assert_identical(cube_pairs(steps / 4, steps[:9] / 4, 0.75, max_neighbors=limit), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_border_counts_and_the_next_number_does_not(dtype):
    for size in 0.2, 0.8, 1.3, 1.9, 4.8:
        border = torch.tensor(size, dtype=dtype)
        reaches = border.nextafter(2 * border), border, -border
        clouds = torch.cat([each.expand(3).diag() for each in reaches]), torch.zeros(1, 3)
        assert cube_pairs(*clouds, size)[1].tolist() == [3, 4, 5, 6, 7, 8]
        assert radius_pairs(*clouds, size, inclusive=True)[1].tolist() == [3, 4, 5, 6, 7, 8]
        assert radius_pairs(*clouds, size).numel() == 0


def test_an_inclusive_ball_ends_at_the_next_squared_distance():
    """No radius squares to that one."""
    points = torch.tensor([[1, 2**-11.5, 0], [1, 0, 0], [0, 0, 0]])
    assert points[0].square().sum() == 1 + 2**-23
    assert radius_pairs(points, points[2:], 1, inclusive=True)[1].tolist() == [1, 2]
    assert radius_pairs(points, points[2:], 0, inclusive=True)[1].tolist() == [2]


@pytest.mark.cpu
def test_a_radius_of_0_holds_its_centre_where_denormals_are_flushed():
    points = torch.eye(3)
    torch.set_flush_denormal(True)
    try:
        assert radius_pairs(points, points, 0, inclusive=True).tolist() == [[0, 1, 2]] * 2
    finally:
        torch.set_flush_denormal(False)


def test_an_infinite_region_has_every_finite_point():
    points = positions(1100).float().where(torch.rand(1100, 3) < 0.8, math.inf)
    clouds = {"points": points, "queries": points[:40], "max_neighbors": 3}
    assert_matches_reference(CUBE, clouds | {"half_size": math.inf})
    assert_matches_reference(BALL, clouds | {"radius": math.inf, "inclusive": True})


def test_a_stored_call_of_radius_pairs_leaves_the_border_out():
    points = torch.tensor([[0.0, 0], [1, 0]])
    assert (
        torch.ops.driveops.radius_pairs(points, points, None, None, 1.0, -1, False).tolist() == [[0, 1]] * 2
    )


@pytest.mark.cpu
def test_pairs_past_the_limit_take_no_memory():
    points = torch.rand(3000, 3)
    assert scratch_bytes(lambda: [cube_pairs(points, points, 1, max_neighbors=2)]) < 100 * len(points)


@MODES
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_given_cells_replace_the_positions_rule(mode, dtype):
    arguments = POOL.arguments() | {"mode": mode, "half_size": 1e-3}
    assert_matches_reference(POOL, arguments | {"cells": torch.randint(-1, 6, (90, 2), dtype=dtype)[:, 0]})


@MODES
def test_a_padded_batch_gives_what_each_cloud_gives(mode):
    features, points, queries = torch.randn(2, 60, 4), positions(2, 60).float(), positions(2, 5).float()
    pairs = cube_pairs(points, queries, 1.5, max_neighbors=60, padded=True)
    together = vector_pool(
        *(each.flatten(0, 1) for each in (features, points, queries)), pairs, 1.5, 3, mode=mode
    )
    apart = [
        driveops.reference.vector_pool(*cloud, cube_pairs(*cloud[1:], 1.5), 1.5, 3, mode=mode)[:3]
        for cloud in zip(features, points, queries, strict=True)
    ]
    torch.testing.assert_close(together[:3], tuple(map(torch.cat, zip(*apart, strict=True))))
    if mode != "first":
        assert_identical(together[3] >= 0, pairs[0] >= 0)


@MODES
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_queries_with_hundreds_of_pairs(mode, order):
    """The CPU takes 128 at a time."""
    query = torch.tensor([0, 1, 3, 4, -1]).repeat_interleave(torch.tensor([127, 128, 129, 300, 5]))
    pairs = torch.stack([query, torch.randint(-1, 23, query.shape)])
    pairs = pairs if order == "sorted" else pairs[:, torch.randperm(len(query))]
    assert_matches_reference(POOL, POOL.arguments() | {"pairs": pairs, "mode": mode, "grid_size": 4})


def test_positions_get_no_gradient():
    arguments = POOL.arguments()
    points = arguments["points"].requires_grad_()
    pooled, offsets, _, _ = vector_pool(**arguments)
    assert not offsets.requires_grad
    assert torch.autograd.grad(pooled.sum(), points, allow_unused=True) == (None,)


BAD_INDICES = pytest.mark.parametrize(
    ("row", "what", "size"), [(0, "the queries of pairs", 7), (1, "the points of pairs", 23), (2, "cells", 6)]
)


def with_first_index(arguments, row, value):
    table = torch.cat([arguments["pairs"], torch.zeros(1, 90).long()])
    table[:, 0] = 3
    table[row, 0] = value
    return arguments | {"pairs": table[:2], "cells": table[2]}


@BAD_INDICES
@pytest.mark.cpu
def test_a_bad_index_raises(row, what, size):
    for value in -2, size, 2**32:
        with pytest.raises(
            ValueError, match=f"^vector_pool: {what} must be from -1 to {size - 1}, got {value}$"
        ):
            POOL(**with_first_index(POOL.arguments(), row, value))


@MODES
@BAD_INDICES
@pytest.mark.cuda
def test_a_bad_index_makes_its_query_nan_on_cuda(mode, row, what, size):
    """A bad query counts as the first. Nothing else changes, and the gradient is that without the pair."""
    arguments = POOL.arguments() | {"mode": mode}
    arguments["features"].requires_grad_()

    def results(module, value):
        outputs = module.vector_pool(**with_first_index(arguments, row, value))
        gradient = torch.autograd.grad(outputs[0], arguments["features"], torch.ones_like(outputs[0]))
        return [each.detach().clone() for each in (*outputs, *gradient)]

    expected = results(driveops.reference, -1)
    for pooled in expected[:2]:
        pooled[0 if row == 0 else 3] = math.nan
    for value in -2, size, 2**32:
        torch.testing.assert_close(results(driveops, value), expected, equal_nan=True)
