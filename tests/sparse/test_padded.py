"""Layers with a capacity, against the same layers without one."""

import copy

import pytest
import torch
from counting import counted_work
from harness import assert_identical, upstream_like
from torch import nn
from torch.nn import functional as F

from driveops import reference, sparse, strided_rules, submanifold_rules
from driveops_testing.families.sparse import draw_sites

SHAPE = [6, 7, 8]


def network(capacities=(None, None), **norm):
    torch.manual_seed(1)
    return sparse.SparseSequential(
        sparse.SubMConv3d(3, 4, 3),
        nn.BatchNorm1d(4, **norm),
        nn.ReLU(),
        sparse.SparseConv3d(4, 5, 3, 2, 1, indice_key="down", capacity=capacities[0]),
        nn.LayerNorm(5),
        sparse.SubMConv3d(5, 5, 3),
        nn.BatchNorm1d(5, **norm),
        sparse.SparseInverseConv3d(5, 4, 3, "down"),
        sparse.SparseConv3d(4, 4, 1),
        sparse.SparseMaxPool3d(2, capacity=capacities[1]),
    ).double()


def scattered_among_padding(features, coords, num_rows):
    """The padding's features are never to be read."""
    rows = torch.randperm(num_rows)[: len(coords)]
    all_features = features.new_full((num_rows, features.shape[1]), torch.nan).index_copy(0, rows, features)
    return all_features, coords.new_full((num_rows, 4), -1).index_copy(0, rows, coords)


def padded_voxels(count, num_rows=60, device="cpu"):
    tensors = scattered_among_padding(torch.randn(count, 3).double(), draw_sites(count, 2, *SHAPE), num_rows)
    return sparse.SparseConvTensor(*(each.to(device) for each in tensors), SHAPE, 2, padded=True)


@pytest.mark.parametrize("count", [0, 40, 60])
@pytest.mark.parametrize("capacities", [(96, 70), (None, None), (96, None)], ids=str)
@pytest.mark.parametrize(
    "norm", [{}, {"momentum": None, "affine": False}, {"track_running_stats": False}], ids=str
)
def test_values_gradients_and_statistics_are_those_without_padding(count, capacities, norm):
    features, coords = torch.randn(count, 3).double().requires_grad_(), draw_sites(count, 2, *SHAPE)
    inputs = (
        sparse.SparseConvTensor(*scattered_among_padding(features, coords, 60), SHAPE, 2, padded=True),
        sparse.SparseConvTensor(features, coords, SHAPE, 2),
    )
    results = []
    for model, input in zip((network(capacities, **norm), network(**norm)), inputs, strict=True):
        output = model(input)
        grid = output.dense()
        gradients = torch.autograd.grad(grid, [features, *model.parameters()], upstream_like(grid))
        statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
        results.append((grid, gradients, statistics, model.eval()(input).dense(channels_first=False)))
        assert not output.has_overflowed()
    torch.testing.assert_close(*results)


def test_a_capacity_gives_that_many_rows_with_the_padding_last():
    coords = draw_sites(9, 2, *SHAPE)
    output = sparse.SparseMaxPool3d(2, capacity=12)(
        sparse.SparseConvTensor(torch.ones(9, 1), coords, SHAPE, 2)
    )
    expected, _ = reference.strided_rules(coords, SHAPE, 2, 2, 2)
    assert output.padded
    assert_identical(output.indices, F.pad(expected, (0, 0, 0, 12 - len(expected)), value=-1))


def test_a_capacity_that_just_suffices():
    coords = draw_sites(30, 2, *SHAPE)
    expected = reference.strided_rules(coords, SHAPE, 2, 3, 2)
    assert_identical(strided_rules(coords, SHAPE, 2, 3, 2, capacity=len(expected[0])), expected)


def test_padding_reads_nothing_and_is_never_read():
    coords = torch.tensor([[0, 0], [-1, 1], [0, 1], [-1, -1]])
    assert submanifold_rules(coords, [2], 1, 3, padded=True).tolist() == [
        [-1, -1, 0, -1],
        [0, -1, 2, -1],
        [2, -1, -1, -1],
    ]


@pytest.mark.cpu
def test_the_cpu_raises_for_an_overflow_and_for_bad_sites():
    coords = torch.tensor([[-1, -1], [0, 0], [0, 4], [0, 7]])
    with pytest.raises(ValueError, match=r"capacity must be at least the number of outputs, 3, got 2$"):
        strided_rules(coords, [8], 1, 2, 2, padded=True, capacity=2)
    with pytest.raises(ValueError, match=r"within batch_size 1 .+, got \[0, 7\] in row 3$"):
        strided_rules(coords, [7], 1, 2, 2, padded=True, capacity=3)
    with pytest.raises(ValueError, match=r"within batch_size 1 .+, got \[-1, -1\] in row 0$"):
        strided_rules(coords, [8], 1, 2, 2, capacity=3)


@pytest.mark.cuda
@pytest.mark.parametrize("capacities", [(5, 70), (96, 5)], ids=str)
def test_on_cuda_an_overflow_gives_nan_and_a_flag(capacities):
    model = network(capacities)
    output = model(padded_voxels(40))
    assert output.has_overflowed()
    assert output.features[output.indices[:, 0] >= 0].isnan().all()
    assert output.dense().isnan().any()
    assert all(buffer.isfinite().all() for buffer in model.buffers())


@pytest.mark.cuda
def test_an_overflow_shows_in_a_rebuilt_tensor_and_in_every_row_of_an_inverse_layer():
    coarse = sparse.SparseConv3d(3, 3, 2, 2, indice_key="down", capacity=2).double()(padded_voxels(60))
    assert sparse.SparseConvTensor(coarse.features, coarse.indices, coarse.spatial_shape, 2).has_overflowed()
    fine = sparse.SparseInverseConv3d(3, 3, 2, "down").double()(coarse)
    assert fine.features.isnan().all()
    assert fine.has_overflowed()


def test_a_tensor_on_the_indices_of_a_padded_one_is_padded():
    output = sparse.SubMConv3d(3, 3, 3).double()(padded_voxels(9))
    normed = sparse.SparseSequential(nn.BatchNorm1d(3).double())(
        sparse.SparseConvTensor(output.features, output.indices, SHAPE, 2)
    )
    is_site = output.indices[:, 0] >= 0
    torch.testing.assert_close(
        normed.features[is_site], F.batch_norm(output.features[is_site], None, None, training=True)
    )


@pytest.mark.cuda
@pytest.mark.parametrize("site", [[0, 1], [0, 9], [-2, 0]])
def test_on_cuda_a_bad_site_gives_nan_though_no_window_holds_it(site):
    input = sparse.SparseConvTensor(
        torch.ones(2, 1), torch.tensor([[0, 0, 1], [site[0], 0, site[1]]]), (1, 3), 1, padded=True
    )
    output = sparse.SparseMaxPool2d(1, stride=2, capacity=3)(input)
    assert output.dense().isnan().any()
    assert not output.has_overflowed()


@pytest.mark.parametrize(
    "norm", [nn.SyncBatchNorm(3), nn.Sequential(nn.BatchNorm1d(3))], ids=["sync", "nested"]
)
def test_a_batch_norm_that_would_count_the_padding_is_refused(norm):
    model = sparse.SparseSequential(norm).double()
    with pytest.raises(ValueError, match="whose statistics would include the padding"):
        model.train()(padded_voxels(9))
    assert model.eval()(padded_voxels(9)).dense().isfinite().all()


@pytest.mark.emulator
def test_a_whole_network_never_waits():
    with counted_work() as work:
        network((96, 70))(padded_voxels(40)).dense().sum().backward()
    assert work["kernels"] > 0
    assert work["waits"] == 0


@pytest.mark.cpu
@pytest.mark.parametrize("training", [False, True])
def test_it_compiles_with_fixed_shapes(training):
    torch.compiler.reset()
    model, input = network((96, 70)).train(training), padded_voxels(40)
    twin = copy.deepcopy(model)

    def run(model, features, coords):
        output = model(sparse.SparseConvTensor(features, coords, SHAPE, 2, padded=True))
        return output.features, output.dense(), output.has_overflowed()

    compiled = torch.compile(run, fullgraph=True, dynamic=False, backend="aot_eager")
    actual = compiled(model, input.features, input.indices)
    assert actual[0].shape == (70, 4)
    torch.testing.assert_close(actual, run(twin, input.features, input.indices))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
