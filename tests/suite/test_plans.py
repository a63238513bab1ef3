"""A plan of the C++ core gives each result's shape or bound, and enough scratch, without reading a tensor."""

import random

import pytest
import torch
from harness import LAYOUTS
from ops import every_operator, operators_where
from plans import calls_of, extrapolated, first_call_of

import driveops
from driveops_testing.arguments import FLOATS, map_tensors
from driveops_testing.check.cases import cases_of, in_each_dtype
from driveops_testing.op_db import OPERATORS

pytestmark = [pytest.mark.host_memory, pytest.mark.usefixtures("variant", "two_threads")]

# The sizes of which a plan also covers every smaller value.
ROWS = {"anchors", "boxes", "centers", "elements", "gaussians", "inputs", "pairs", "peaks", "points"}
ROWS |= {"queries", "rays", "rois", "rows", "segments", "sites", "targets", "voxels"}
# The operators whose plans give upper bounds, unless they are padded.
BOUNDED = {"cube_pairs", "radius_pairs", "strided_rules", "transposed_rules", "voxelize", "voxelize_dynamic"}


def rows_of(op):
    rows = ROWS & op.sizes.keys()
    if "levels" in op.sizes or "views" in op.sizes:  # these have a fixed number of points for each query
        rows -= {"points"}
    if op.name.startswith(("sparse_", "inverse_")):
        rows |= {"outputs"}
    if op.name.startswith(("box_iou", "linear_assignment")):
        rows |= {"columns"} & op.sizes.keys()
    return sorted(rows)


def assert_within(plan, call, exactly):
    for planned, result in zip(plan.results, call.run_in(plan.scratch_bytes).results, strict=True):
        assert (planned.dtype, planned.ndim) == (result.dtype, result.ndim)
        assert all(size <= bound for size, bound in zip(result.shape, planned.shape, strict=True))
        assert planned.shape == result.shape or not exactly


def assert_planned(op, arguments, runs=True):
    if not runs:
        first_call_of(op, **arguments).plan()
        return
    for call in calls_of(op, **arguments):
        named = call.named()
        is_padded = (
            named["capacity"] > 0 if "capacity" in named else named.get("padded") and not op.sized_by_data
        )
        assert_within(call.plan(), call, exactly=op.name not in BOUNDED or is_padded)


@every_operator
def test_every_kernel(op, pytestconfig):
    """On CUDA, where a plan takes the same path as a run and the emulator is slow, most calls only plan."""
    on_cpu = pytestconfig.getoption("kernels") == "cpu"
    for case in cases_of(OPERATORS[op.name]) if op is OPERATORS[op.name] else ():
        for arguments in in_each_dtype(op, case).values():
            assert_planned(op, arguments, runs=on_cpu)
    for index, (layout, options) in enumerate((each, one) for each in LAYOUTS.values() for one in op.options):
        arguments = op.with_main_in(FLOATS[index % 4], op.arguments()) if op.variables else op.arguments()
        assert_planned(op, map_tensors(arguments, layout) | options, runs=on_cpu or index < len(op.options))


@every_operator
def test_empty_axes(op):
    for axis in sorted(op.sizes.keys() - op.nonzero_sizes):
        assert_planned(op, op.arguments(**{axis: 0}))


@operators_where(rows_of)
def test_plans_of_fewer_rows_are_no_larger(op):
    """Up to millions of rows, which are too many to run."""
    torch.set_num_threads(7)
    limit = 4096 if op.name == "linear_assignment" else 2**23  # the most that it takes on CUDA
    for axis in rows_of(op):
        size = op.sizes[axis]
        for options in op.options:
            calls = [first_call_of(op, **op.arguments(**{axis: each}) | options) for each in (size, 2 * size)]
            steps = [4**power - 1 for power in range(10) if size * 4**power < limit]
            planned = [extrapolated(*calls, each).plan().scratch_bytes for each in steps]
            assert planned == sorted(planned), (axis, options)


@pytest.mark.cpu
@every_operator
def test_fewer_rows_and_other_contents(op, pytestconfig):
    chance = random.Random(op.full_name)
    sizes = op.sizes | op.large_sizes
    for options in op.options:
        plans = [call.plan() for call in calls_of(op, **op.arguments(**sizes) | options)]
        for draw in range(pytestconfig.getoption("seeds") if rows_of(op) else 1):
            fewer = {
                axis: max(round(sizes[axis] ** chance.uniform(0.4, 1)), 1) for axis in rows_of(op) if draw
            }
            print(options, fewer)
            for plan, call in zip(
                plans, calls_of(op, **op.arguments(**sizes | fewer) | options), strict=True
            ):
                assert_within(plan, call, exactly=False)


def assert_extremes_planned(op, size):
    extremes = op.extremes_func(size)
    for changes in {}, *extremes.changes.values():
        for call in calls_of(getattr(driveops, op.name), **extremes.usual | changes):
            assert_within(call.plan(), call, exactly=False)


@pytest.mark.cpu
@operators_where(lambda op: op.extremes_func)
def test_extremes(op):
    assert_extremes_planned(op, 16)


@pytest.mark.cuda
@operators_where(lambda op: op.extremes_func and op.name in BOUNDED)
def test_extremes_on_cuda(op):
    """The host sees no contents there but the size of a result."""
    assert_extremes_planned(op, 6)


def test_too_little_scratch_says_so():
    op = OPERATORS["nms_rotated"]
    [call] = calls_of(op, **op.arguments())
    used = call.run_in(call.plan().scratch_bytes).scratch_bytes
    with pytest.raises((ValueError, RuntimeError), match="scratch must be as large as a Planner says"):
        call.run_in(used - 64)
