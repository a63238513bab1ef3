"""What only a GPU shows: streams and graphs. Here the tensors themselves are on it."""

import contextlib

import cuda_stand_ins
import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate, upstream_like
from ops import every_operator, operators_with_known_sizes

import driveops
from driveops.sparse import SparseConv3d, SparseConvTensor, SparseSequential, SubMConv3d
from driveops_testing.arguments import tensor_names
from driveops_testing.families.sparse import draw_sites

pytestmark = [pytest.mark.gpu, pytest.mark.on_device]


@pytest.fixture(autouse=True)
def _stand_ins(device):
    with cuda_stand_ins.in_place() if device.type == "cpu" else contextlib.nullcontext():
        yield


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)  # atomics add in any order


def cases(op):
    """Two sets of values for each of a few options, at sizes that take many blocks, and what each gives."""
    for options in op.options[0], op.options[-1]:
        first, second = (op.arguments(**op.large_sizes) | options for _ in range(2))
        upstream = upstream_like(op(**first))
        yield first, second, upstream, evaluate(op, second, op.variables, lambda _, given=upstream: given)


def overwrite(arguments, values):
    for name in tensor_names(arguments):
        arguments[name].copy_(values[name])


@every_operator
@pytest.mark.usefixtures("variant")
def test_values(op):
    assert_matches_reference(op, op.arguments(torch.float64) | op.options[-1])


@every_operator
@pytest.mark.usefixtures("variant")
def test_a_side_stream_whose_input_comes_late(op):
    for arguments, late, upstream, expected in cases(op):
        late_upstream = torch.zeros_like(upstream)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)  # clock cycles: far longer than it takes to queue the rest
            overwrite(arguments, late)
            late_upstream.copy_(upstream)
            actual = evaluate(op, arguments, op.variables, lambda _, given=late_upstream: given)
        torch.cuda.synchronize()
        assert_same(actual, expected)


@operators_with_known_sizes
@pytest.mark.usefixtures("variant")
def test_a_graph_replays_on_new_values(op):
    """Capture also fails if a call waits for the GPU, or uses another stream."""
    for arguments, new, upstream, expected in cases(op):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            actual = evaluate(op, arguments, op.variables, lambda _, given=upstream: given)
        graph.replay()
        overwrite(arguments, new)
        graph.replay()
        assert_same(actual, expected)


@every_operator
@pytest.mark.usefixtures("deterministic")
def test_autocast_narrows_nothing(op, device):
    arguments = op.arguments()
    with torch.autocast(device.type, torch.float16):
        actual = evaluate(op, arguments, op.variables)
    assert_identical(actual, evaluate(op, arguments, op.variables))


def test_a_point_that_is_pooled_many_times_gets_all_its_gradient(device):
    features = torch.ones(1, 1, 1, dtype=torch.bfloat16, device=device, requires_grad=True)
    scene = torch.ones(1, 1, 3, device=device), torch.ones(1, 1, 7, device=device)
    driveops.roi_point_pool_3d(features, *scene, 512)[0].sum().backward()
    assert features.grad.item() == 512


def test_packing_is_captured_too(device):
    maps = [torch.randn(1, 2, 3, *size).to(device) for size in ((4, 5), (2, 3))]
    expected = driveops.pack_feature_maps(maps)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = driveops.pack_feature_maps(maps)
    graph.replay()
    assert_identical(actual, expected)


def test_a_sparse_encoder_with_capacities_is_one_graph(device):
    """The graph's input has been through the model before, so it has rules that must not be captured."""

    def encoder(capacity):
        torch.manual_seed(0)
        layers = SubMConv3d(4, 8, 3), torch.nn.ReLU(), SparseConv3d(8, 8, 3, 2, capacity=capacity)
        return SparseSequential(*layers, SubMConv3d(8, 8, 3)).requires_grad_(False).to(device)

    def sweep(count):
        coords = torch.nn.functional.pad(draw_sites(count, 1, *shape), (0, 0, 0, 300 - count), value=-1)
        return torch.randn(300, 4).to(device), coords.to(device)

    shape, model = (9, 20, 20), encoder(capacity=200)
    input = SparseConvTensor(*sweep(20), shape, 1, padded=True)
    model(input)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = model(input)
        grid, overflowed = output.dense(), output.has_overflowed()
    for count in 30, 300, 12:
        features, coords = sweep(count)
        input.features.copy_(features)
        input.indices.copy_(coords)
        graph.replay()
        assert overflowed == grid.isnan().any() == (count == 300)
        if count < 300:
            assert_same(
                grid, encoder(None)(SparseConvTensor(features[:count], coords[:count], shape, 1)).dense()
            )
