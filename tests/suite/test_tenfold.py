"""Each operator on ten times its benchmark's workload, in little more memory than ten times as much.

Most get ten copies of their queries, rows or samples, so the usual result says what the large one must be.
"""

import contextlib
import functools
from pathlib import Path

import pytest
import torch
from ops import RECORDS_WITH_DEFAULTS, on_operators

import driveops
from driveops.cli.frames import street_rig, street_scene
from driveops_testing.bench.jobs import build_workload, variants_of
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.op_db import OPERATORS
from driveops_testing.opinfo import Copies, Growth
from driveops_testing.workloads.sparse import SPATIAL_SHAPES

resource = pytest.importorskip("resource", reason="Windows cannot cap the address space")

pytestmark = [pytest.mark.large, pytest.mark.cpu]

SUMMED = "summed"


def growing_by(growth):
    return pytest.mark.parametrize(
        "operator", [name for name, op in OPERATORS.items() if op.tenfold is growth]
    )


@functools.cache
def sweep():
    return street_scene().points[::2].contiguous()


def workload_of(operator, points=sweep):
    return build_workload(operator, variants_of(operator)[0], street_rig(), points)


@contextlib.contextmanager
def room_for(num_bytes):
    """Caps the address space. The allowance on top is for what malloc keeps."""
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (held + num_bytes + 2**28, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def results_of(function, inputs):
    results = function(*inputs)
    return results if isinstance(results, tuple) else (results,)


def both_sizes(function, usual, tenfold):
    results = results_of(function, usual)
    needed = sum(result.nbytes for result in results) + scratch_bytes(lambda: results_of(function, usual))
    with room_for(12 * needed):
        return results, results_of(function, tenfold)


def copied(tensor, axis=0):
    return torch.cat([tensor.detach()] * 10, axis).requires_grad_(tensor.requires_grad)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    if expected.is_floating_point():
        assert torch.dist(actual, expected) <= 1e-4 * expected.norm()
    else:
        assert torch.equal(actual, expected)


def assert_follows(large, usual, axis):
    if isinstance(axis, int):
        for part in large.tensor_split(10, axis):
            assert_close(part, usual)
    else:
        assert_close(large.div_(10) if axis == SUMMED else large, usual)


def side_by_side(rows):
    """The rows with x rounded so that moving them is exact, and ten copies of those that lie far apart."""
    rows = torch.cat([(rows[:, :1] * 64).round() / 64, rows[:, 1:]], dim=1)
    return rows, torch.cat([rows + 8192 * copy * torch.eye(rows.shape[1])[0] for copy in range(10)])


def renumbered(indices, count, axis):
    return torch.cat([indices + copy * count * (indices >= 0) for copy in range(10)], axis).to(indices.dtype)


def test_the_cap_holds():
    with room_for(2**28), pytest.raises(torch.OutOfMemoryError):
        driveops.bev_pool(torch.ones(1, 64), torch.zeros(1, 4).long(), (1, 1, 2048, 2048))


@on_operators(op for op in [*OPERATORS.values(), *RECORDS_WITH_DEFAULTS] if op.tenfold is Growth.FIRST_SIZE)
def test_ten_times_the_first_size(op):
    axis, size = next(iter((op.sizes | op.large_sizes).items()))
    usual, tenfold = (
        op.arguments(torch.float64, **op.large_sizes | {axis: each}) for each in (size, 10 * size)
    )
    _, large = both_sizes(lambda arguments: op.all_results(**arguments), [usual], [tenfold])
    torch.testing.assert_close(large, op.all_results(driveops.reference, **tenfold))


@pytest.mark.parametrize(
    "operator", [name for name, op in OPERATORS.items() if isinstance(op.tenfold, Copies)]
)
def test_copies(operator):
    axes, result_axis = OPERATORS[operator].tenfold.axes, OPERATORS[operator].tenfold.result
    workload = workload_of(operator)
    variables = [position for position, tensor in enumerate(workload.inputs) if tensor.requires_grad]
    outcomes = [result_axis, *(axes.get(position, SUMMED) for position in variables)]

    def passes(inputs, upstream):
        output = workload.ours(*inputs)
        leaves = [inputs[position] for position in variables]
        return output.detach(), *(torch.autograd.grad(output, leaves, upstream) if leaves else ())

    upstream = torch.randn(workload.ours(*workload.inputs).shape)
    room = 12 * scratch_bytes(lambda: passes(workload.inputs, upstream))
    usual = passes(workload.inputs, upstream)
    room += sum(
        x.nbytes * (10 if isinstance(axis, int) else 1) for x, axis in zip(usual, outcomes, strict=True)
    )
    inputs = [copied(x, axes[place]) if place in axes else x for place, x in enumerate(workload.inputs)]
    if variables and isinstance(result_axis, int):
        upstream = copied(upstream, result_axis)
    with room_for(room):
        large = passes(inputs, upstream)
    for results in zip(large, usual, outcomes, strict=True):
        assert_follows(*results)


@growing_by(Growth.ONE_LARGE_CLOUD)
def test_one_large_cloud(operator):
    points, tenfold = side_by_side(sweep())
    usual, large = both_sizes(workload_of(operator).ours, [points], [tenfold])
    assert_close(large[-1], renumbered(usual[-1], len(points), 0))


@growing_by(Growth.MORE_CLOUDS)
def test_more_clouds(operator):
    workload = workload_of(operator)
    (points,) = workload.inputs
    (usual,), (large,) = both_sizes(workload.ours, [points], [copied(points)])
    assert_close(large, renumbered(usual, points.shape[:2].numel(), 1))


@growing_by(Growth.MORE_SCENES)
def test_suppression(operator):
    workload = workload_of(operator)
    (boxes, tenfold), scores = side_by_side(workload.inputs[0]), workload.inputs[1]
    (usual,), (large,) = both_sizes(workload.ours, [boxes, scores], [tenfold, copied(scores)])
    assert torch.equal(large, copied(usual))  # a flag for each box


@growing_by(Growth.DENSER_SWEEP)
def test_voxels(operator):
    workload = workload_of(operator, lambda: copied(sweep()) + torch.randn(10 * len(sweep()), 3) / 10)
    usual = workload_of(operator)
    needed = scratch_bytes(lambda: [usual.ours(*usual.inputs)[0][:0]])
    with room_for(12 * needed):
        large = results_of(workload.ours, workload.inputs)
    common_ground = workload.common_ground.get("torch", lambda *both: both)
    compared = common_ground(large, results_of(workload.composition, workload.inputs))
    for actual, expected in zip(*compared, strict=True):
        assert_close(actual, expected)


def test_sparse_layers():
    chained = {f"{kind}_rules" for kind in ("submanifold", "strided", "transposed", "inverse")}
    chained |= {"sparse_conv", "sparse_max_pool", "sparse_avg_pool"}
    assert {name for name, op in OPERATORS.items() if op.tenfold is Growth.SPARSE_LAYERS} == chained

    def layers(coords, features, weight):
        grid = coords, SPATIAL_SHAPES["centerpoint"], 10
        coarse, strided = driveops.strided_rules(*grid, 3, stride=2, padding=1)
        convolved = driveops.sparse_conv(features, driveops.submanifold_rules(*grid, 3), weight)
        pooled = driveops.sparse_max_pool(convolved, strided)
        _, spread = driveops.transposed_rules(coarse, (21, 512, 512), 10, (1, 1, 2), stride=(1, 1, 2))
        fine = driveops.sparse_avg_pool(pooled, spread)
        pooled = driveops.sparse_avg_pool(fine, driveops.inverse_rules(spread, len(coarse)))
        output = driveops.sparse_conv(pooled, driveops.inverse_rules(strided, len(coords)), weight)
        return output.detach(), *torch.autograd.grad(output, (features, weight), output)

    (coords,) = workload_of("strided_rules").inputs
    features = torch.randn(len(coords), 32, requires_grad=True)
    weight = torch.randn(32, 27, 32, requires_grad=True)
    batch = torch.cat([coords + sample * torch.eye(4).int()[0] for sample in range(10)])
    usual, large = both_sizes(layers, [coords, features, weight], [batch, copied(features), weight])
    for results in zip(large, usual, (0, 0, SUMMED), strict=True):
        assert_follows(*results)
