"""On the CPU, `knn` finds up to three neighbours by brute force where a tree would cost more."""

import math

import pytest
import torch
from harness import assert_matches_reference

from driveops_testing.arguments import cast
from driveops_testing.families.searches import padded_search, stacked_search
from driveops_testing.op_db import OPERATORS

pytestmark = [pytest.mark.cpu, pytest.mark.usefixtures("variant", "two_threads")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("draw_clouds", [padded_search, stacked_search])
@pytest.mark.parametrize(
    ("batch", "points", "queries"),
    [(30, 2, 3), (20, 100, 27), (2, 900, 1), (1, 900, 400)],
    ids=["missing neighbours", "many clouds", "few queries", "a tree"],
)
def test_few_nearest_equal_the_reference(batch, points, queries, draw_clouds, dtype):
    clouds = cast(draw_clouds(batch, points, queries), dtype)
    for name in "points", "queries":
        for odd in math.nan, math.inf, 1e30:
            clouds[name].masked_fill_(torch.rand(clouds[name].shape) < 0.01, odd)
    for k in 1, 2, 3:
        assert_matches_reference(OPERATORS["knn"], clouds | {"k": k})
