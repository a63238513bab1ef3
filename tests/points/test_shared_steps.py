"""Steps that threads share only when the input is large."""

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

from driveops_testing.bench.phases import phases_of
from driveops_testing.op_db import OPERATORS

pytestmark = [pytest.mark.cpu, pytest.mark.usefixtures("two_threads")]


def assert_right_on_any_threads(op, arguments):
    torch.set_num_threads(1)
    assert_matches_reference(op, arguments)
    expected = evaluate(op, arguments, op.variables)
    for threads in 2, 7:
        torch.set_num_threads(threads)
        assert_identical(evaluate(op, arguments, op.variables), expected)


@pytest.mark.parametrize("voxels", [3, 1024, 100_000])
def test_rows_are_sorted_in_bands_of_voxels(voxels):
    op = OPERATORS["voxel_reduce"]
    arguments = op.arguments(torch.float64, points=35_000, voxels=voxels, channels=1)
    assert_right_on_any_threads(op, arguments | {"mode": "sum"})


@pytest.mark.parametrize("swapped", [None, 0, 70_000, -1])
def test_pairs_are_found_to_be_sorted_or_not(swapped):
    op = OPERATORS["vector_pool"]
    arguments = op.arguments(torch.float64, points=500, queries=900, pairs=140_000, channels=1)
    queries = arguments["pairs"][0]
    queries[:] = queries[(queries % 901).argsort()]
    if swapped is not None:
        queries[[swapped, 40_000]] = queries[[40_000, swapped]]
    assert_right_on_any_threads(op, arguments)


def test_the_densities_gradient_is_added_in_buckets():
    op = OPERATORS["render_rays"]
    assert_right_on_any_threads(op, op.arguments(torch.float64, batch=2, rays=350, width=400))


def test_a_gaussian_that_covers_the_grid_is_summed_in_slabs():
    op = OPERATORS["splat_gaussians"]
    arguments = op.arguments(torch.float64, gaussians=2, channels=2, batch=1, length=139, width=60, height=16)
    arguments["windows"][0, 1] = torch.tensor([1, -5, 0, 200, 200, 200])
    arguments["precisions"][0, 1] *= 1e-4
    assert_right_on_any_threads(op, arguments | {"occupancy": True})


def test_large_gaussians_in_a_thin_grid_do_not_take_turns():
    op = OPERATORS["splat_gaussians"]
    arguments = op.arguments(
        torch.float32, gaussians=32, channels=1, batch=1, length=1, width=512, height=256
    )
    arguments["windows"][:] = torch.tensor([0, 0, 0, 1, 512, 256])
    torch.set_num_threads(1)
    phases = phases_of(lambda: evaluate(op, arguments, ["features"]), threads=2, repeats=1)
    assert sum(phase.workers == 1 for phase in phases) < 32


@pytest.mark.parametrize("position", [1, 39_999])
def test_one_bad_offset_is_found_among_many(position):
    offsets = torch.full((40_000,), 2)
    offsets[position] = 1
    with pytest.raises(ValueError, match=f"got 1 at position {position}$"):
        OPERATORS["segment_reduce"](features=torch.ones(3, 1), offsets=offsets)
