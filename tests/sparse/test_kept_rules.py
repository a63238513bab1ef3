"""Rules outlast a read of `indices`, and never a write. On a GPU, finding that out does not wait."""

import gc
import weakref
from unittest import mock

import pytest
import torch
from harness import assert_identical
from torch.utils.checkpoint import checkpoint

from driveops import _tensor_versions, reference, sparse, submanifold_rules
from driveops.compat._mmcv import sparse as mmcv
from driveops.sparse._rules import group_rules
from driveops_testing.families.sparse import draw_sites

SHAPE = [6, 7, 8]
in_each_mode = pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])


def voxels(device, count=150):
    features, coords = torch.randn(count, 4), draw_sites(count, 2, *SHAPE).int()
    return sparse.SparseConvTensor(features.to(device), coords.to(device), SHAPE, 2)


def anew(tensor):
    return sparse.SparseConvTensor(tensor.features, tensor.indices.clone(), tensor.spatial_shape, 2)


def consumers(device):
    """Each of them gives a dense tensor."""
    layers = sparse.SubMConv3d(4, 4, 3), sparse.SparseConv3d(4, 4, 3, 2), sparse.SparseMaxPool3d(2)
    features_of = [lambda tensor, layer=layer: layer.to(device)(tensor).features for layer in layers]
    return [*features_of, sparse.SparseConvTensor.dense]


@in_each_mode
def test_reading_indices_keeps_the_rules(builds, device, mode):
    layer = sparse.SubMConv3d(4, 4, 3).to(device)
    with mode():
        input = voxels(device)
        rules = reference.submanifold_rules(input.indices, SHAPE, 2, 3)
        output, expected = input, input.features.double()
        for turn in range(4):
            output = earlier = layer(output)
            assert earlier.indices.shape == (150, 4)
            if turn % 2:
                output = sparse.SparseConvTensor(earlier.features, earlier.indices, SHAPE, 2)
            weight, bias = layer.weight.flatten(1, -2).double(), layer.bias.double()
            expected = reference.sparse_conv(expected, rules, weight, bias)
    torch.testing.assert_close(output.features, expected.float())
    assert builds.count("submanifold_rules") == 1
    assert builds.count("group_rules") <= 1


def test_branches_from_the_callers_own_indices_share_their_rules(builds, device):
    input, layer = voxels(device), sparse.SubMConv3d(4, 4, 3).to(device)
    assert_identical(layer(input).features, layer(input).features)
    assert builds.count("submanifold_rules") == 1


@pytest.mark.cuda
@in_each_mode
def test_nothing_is_compared_on_the_host(device, mode, monkeypatch):
    model = sparse.SparseConv3d(4, 4, 2, 2, indice_key="down"), sparse.SparseInverseConv3d(4, 4, 2, "down")
    monkeypatch.delattr(torch, "equal")
    with mode():
        output = voxels(device)
        for layer in model:
            output = layer.to(device)(output)
            assert output.indices.shape[1] == 4
        assert output.dense().isfinite().all()


@in_each_mode
@pytest.mark.parametrize("source", ["own", "handed out"])
def test_a_write_gives_new_rules(device, mode, source):
    for consume in consumers(device):
        with mode():
            input = voxels(device)
            input = input if source == "own" else sparse.SubMConv3d(4, 4, 1).to(device)(input)
            consume(input)
            input.indices[:, 1:2].copy_(SHAPE[0] - 1 - input.indices[:, 1:2])
            assert_identical(consume(input), consume(anew(input)))


@pytest.mark.cuda
def test_a_write_that_torch_does_not_count_gives_nan_until_the_indices_are_assigned(device):
    for consume in consumers(device):
        input = voxels(device, 600)
        assert consume(input).isfinite().all()
        input.indices.data[[298, 599]] = input.indices[[599, 298]]
        result = consume(input)
        assert result.isnan().sum() == (input.features if result.ndim > 2 else result).numel()
        input.indices = input.indices.clone()
        assert_identical(consume(input), consume(anew(input)))


@pytest.mark.cuda
def test_such_a_write_raises_where_the_stale_result_has_no_rows(device):
    coords, layer = torch.tensor([[0, 1, 1]], device=device), sparse.SparseMaxPool2d(1, stride=2)
    input = sparse.SparseConvTensor(torch.ones(1, 1, device=device), coords, (3, 3), 1)
    assert len(layer(input).features) == len(layer(input).features) == 0
    coords.data.zero_()
    with pytest.raises(ValueError, match="indices must be assigned anew"):
        layer(input)


@pytest.mark.emulator
def test_a_graphs_result_follows_each_of_its_runs():
    """A run is imitated: it overwrites what the graph made, and torch counts no write."""
    down, later = sparse.SparseConv3d(4, 4, 2, 2, capacity=100), sparse.SubMConv3d(4, 4, 3)
    with mock.patch.object(
        _tensor_versions, "stream_state", return_value=_tensor_versions.StreamState(1, is_captured=True)
    ):
        unread, read_later, read_inside = (down(voxels("cpu", 30)) for _ in range(3))
        assert read_inside.indices is not None
    for _ in range(2):
        expected = down(voxels("cpu", 30))
        for result in unread, read_later, read_inside:
            result.features.data.copy_(expected.features)
            (result.indices if result is read_inside else result._coords()).data.copy_(expected.indices)
            assert_identical(later(result).dense(), later(expected).dense())
        assert_identical(read_later.indices, expected.indices)


@pytest.mark.emulator
def test_streams_do_not_share_what_one_may_still_be_building(builds):
    layer, own = sparse.SubMConv3d(4, 4, 3), voxels("cpu")
    for input in own, sparse.SubMConv3d(4, 4, 1)(own):
        builds.clear()
        for stream in 1, 1, 2:
            with mock.patch.object(
                _tensor_versions, "stream_state", return_value=_tensor_versions.StreamState(stream)
            ):
                layer(input)
        assert builds.count("submanifold_rules") == 2


def test_a_checkpoint_may_outlive_the_sites_that_it_found(device):
    def dense(features, indices):
        return sparse.SparseConvTensor(features, indices, [3, 3, 4], 2).dense().square()

    input = voxels(device)
    output = sparse.SparseMaxPool3d(2)(input.replace_feature(input.features.requires_grad_()))
    features, indices = output.features, output.indices
    loss = checkpoint(dense, features, indices, use_reentrant=False).sum()
    del input, output
    assert_identical(torch.autograd.grad(loss, features)[0], 2 * features)


def test_indices_alone_do_not_keep_rules_alive(device):
    output = sparse.SubMConv3d(4, 4, 3).to(device)(voxels(device))
    indices, sites = output.indices, weakref.ref(output._sites)
    del output
    gc.collect()
    assert sites() is None
    assert len(indices) == 150


@pytest.mark.parametrize("options", [{}, {"indice_key": "key"}, {"capacity": 300}], ids=str)
@pytest.mark.parametrize("kind", ["convolution", "pool"])
def test_a_kept_input_holds_nothing_of_later_stages(device, kind, options):
    down = (
        sparse.SparseConv3d(4, 4, 2, **options)
        if kind == "convolution"
        else sparse.SparseMaxPool3d(2, **options)
    )
    input = voxels(device, 30)
    output = sparse.SparseSequential(down, sparse.SubMConv3d(4, 4, 3)).to(device)(input)
    sites = output._sites
    held = [weakref.ref(each) for each in (sites, sites.coords, sites._incoming)]
    del output, sites
    assert [each() for each in held] == [None] * 3  # without the cycle collector
    assert_identical(down(input).dense(), down(anew(input)).dense())


@pytest.mark.cuda
def test_mmcvs_pairs_are_kept_in_the_same_way(device, monkeypatch):
    input, filters = voxels(device), torch.randn(3, 3, 3, 4, 4, device=device)

    def convolve(indices):
        window = [3] * 3, [1] * 3, [1] * 3, [1] * 3, [0] * 3
        _, pairs, counts = mmcv.get_indice_pairs_3d_forward(indices, 2, SHAPE, SHAPE, *window, 1, 0)
        return pairs, mmcv.indice_conv_forward(input.features, filters, pairs, counts, 150, 0, 1)

    monkeypatch.delattr(torch, "equal")
    indices = input.indices
    (first, expected), (second, actual) = convolve(indices), convolve(indices)
    assert first is second
    assert_identical(actual, expected)
    indices.copy_(indices.flip(0))
    assert_identical(convolve(indices), convolve(indices.clone()))
    indices.data.copy_(indices.flip(0))
    assert convolve(indices)[1].isnan().all()


@pytest.mark.cuda
def test_mmcvs_batch_size_is_read_once_for_each_value(device):
    batch_size = torch.tensor(2, device=device)
    with mock.patch.object(torch.Tensor, "item", side_effect=batch_size.tolist) as reads:
        sizes = [mmcv.read_batch_size(size) for size in (batch_size, batch_size)]
        sizes += [mmcv.read_batch_size(size) for size in (batch_size.add_(1), batch_size)]
    assert (sizes, reads.call_count) == ([2, 2, 3, 3], 2)


@pytest.mark.parametrize("kernel_size", [3, (1, 3, 2), 4])
def test_grouping_only_reorders_the_columns(kernel_size):
    rules = submanifold_rules(draw_sites(6000, 2, 20, 20, 20), [20] * 3, 2, kernel_size)
    grouped = group_rules(rules)
    assert_identical(grouped[-1].sort().values, torch.arange(6000, dtype=torch.int32))
    assert_identical(grouped[:-1], rules[:, grouped[-1]])


@pytest.mark.cuda
def test_grouping_spares_a_warp_most_of_the_taps_that_its_rows_lack():
    """On a tilted ground with holes, whose sites come in no order."""
    ground = draw_sites(16_000, 1, 1, 150, 150)
    ground[:, 1] = (ground[:, 2] + 2 * ground[:, 3]) // 23
    rules = submanifold_rules(ground, [20, 150, 150], 1, 3)

    def useful_share(table):
        is_used = table >= 0
        return is_used.sum() / (32 * is_used.view(27, -1, 32).any(dim=2).sum())

    assert useful_share(rules) < 0.45
    assert useful_share(group_rules(rules)[:-1]) > 0.75
