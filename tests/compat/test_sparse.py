"""mx_driving's sparse classes, against dense convolutions in float64."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from driveops import sparse

SHAPE = [5, 6, 7]


@pytest.fixture
def x(mx):
    """40 sites in no order."""
    sites = torch.ones(2, *SHAPE).nonzero()[torch.randperm(420)[:40]].int()
    return mx.SparseConvTensor(torch.randn(40, 3, dtype=torch.float64, requires_grad=True), sites, SHAPE, 2)


@pytest.fixture
def modules(mx):
    return mx.modules.sparse_modules


def densified(x):
    grid = x.features.new_zeros(x.batch_size, *x.spatial_shape, x.features.shape[1])
    return grid.index_put(tuple(x.indices.long().T), x.features).movedim(-1, 1)


def rows(grid, sites):
    return grid.movedim(1, -1)[tuple(sites.long().T)]


def conv3d(x, layer, **window):
    return F.conv3d(densified(x), layer.weight.permute(4, 3, 0, 1, 2), layer.bias, **window)


def assert_same_with_gradients(actual, expected, *leaves):
    assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, leaves, upstream, retain_graph=True) for y in (actual, expected)))


def test_submanifold_ignores_stride_and_padding_and_applies_dilation(mx, x):
    layer = mx.SubMConv3d(3, 4, (3, 1, 5), 2, 7, (2, 1, 1), 1, True, "key", "spconv").double()
    y = layer(x)
    assert type(y) is mx.SparseConvTensor
    assert (y.indices.tolist(), y.spatial_shape) == (x.indices.tolist(), SHAPE)
    expected = rows(conv3d(x, layer, padding=(2, 0, 2), dilation=(2, 1, 1)), x.indices)
    assert_same_with_gradients(y.features, expected, x.features, *layer.parameters())


@pytest.mark.parametrize("kernel_size", [(3, 2, 1), (1, 1, 1)])
def test_strided(mx, x, kernel_size):
    window = {"stride": (2, 1, 3), "padding": (1, 0, 0), "dilation": (1, 2, 1)}
    layer = mx.SparseConv3d(3, 4, kernel_size, *window.values()).double()
    y, expected = layer(x), conv3d(x, layer, **window)
    reached = F.conv3d(densified(x)[:, :1].ne(0).float(), torch.ones(1, 1, *kernel_size), **window)
    assert y.indices.tolist() == reached[:, 0].nonzero().tolist()
    assert y.spatial_shape == list(expected.shape[2:])
    assert_same_with_gradients(y.features, rows(expected, y.indices), x.features, *layer.parameters())


@pytest.mark.parametrize("rebuilt", [False, True])
def test_inverse_takes_a_stride_and_follows_the_key(mx, x, rebuilt):
    coarse = mx.SparseConv3d(3, 4, 3, 2, 1, indice_key="down").double()(x)
    coarse = mx.SubMConv3d(4, 4, 3, indice_key="down").double()(coarse)  # which must leave the key alone
    if rebuilt:
        keys = coarse.indice_dict
        coarse = mx.SparseConvTensor(coarse.features, coarse.indices.clone(), coarse.spatial_shape, 2)
        coarse.indice_dict = keys
    layer = mx.SparseInverseConv3d(4, 2, 3, 5, 4, indice_key="down").double()
    y = layer(coarse)
    assert (y.indices.tolist(), y.spatial_shape) == (x.indices.tolist(), SHAPE)
    weight = layer.weight.permute(3, 4, 0, 1, 2)
    expected = F.conv_transpose3d(densified(coarse), weight, layer.bias, 2, 1, (0, 1, 0))
    assert_same_with_gradients(y.features, rows(expected, x.indices), x.features, *layer.parameters())


def test_the_base_class_on_two_axes(mx):
    layer = mx.SparseConvolution(2, 1, 1, (1, 3), 1, 0, 1, 1, False, True)
    layer.load_state_dict({"weight": torch.tensor([1.0, 10, 100]).view(1, 3, 1, 1)})
    x = mx.SparseConvTensor(torch.tensor([[1.0], [2]]), torch.tensor([[0, 1, 2], [0, 1, 3]]), [2, 4], 1)
    assert layer(x).features.tolist() == [[210], [21]]


def test_a_checkpoint_loads_as_it_is(mx, x):
    saved = {"0.weight": torch.randn(3, 3, 3, 3, 3).double(), "0.bias": torch.randn(3).double()}
    model = mx.SparseSequential(mx.SubMConv3d(3, 3, 3)).double()  # every layout has this shape
    model.load_state_dict(saved)
    expected = F.conv3d(densified(x), saved["0.weight"].permute(4, 3, 0, 1, 2), saved["0.bias"], padding=1)
    for twin in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_close(twin(x).features, rows(expected, x.indices))
        assert_close(dict(twin.state_dict()), saved)


@pytest.mark.parametrize(("options", "fan"), [({}, 2 * 5 * 4 * 64), ({"mode": "spconv"}, 3 * 2 * 5 * 4)])
def test_initial_values(mx, options, fan):
    layer = mx.SparseConv3d(4, 64, (3, 2, 5), **options)
    assert layer.weight.shape == (3, 2, 5, 4, 64)
    assert 0.99 < layer.weight.abs().max() * fan**0.5 <= 1.0001
    assert 0.8 < layer.bias.abs().max() * 120**0.5 <= 1.0001


def test_layer_attributes(mx, modules):
    layer = mx.SubMConv3d(3, 4, 1, 2, indice_key="key")
    expected = {"ndim": 3, "in_channels": 3, "out_channels": 4, "groups": 1, "indice_key": "key"}
    expected |= {"kernel_size": [1] * 3, "stride": [2] * 3, "padding": [0] * 3, "output_padding": [0] * 3}
    expected |= {"subm": True, "conv1x1": True, "inverse": False, "transposed": False, "fused_bn": False}
    assert {name: getattr(layer, name) for name in expected} == expected
    assert modules.is_sparse_conv(layer)
    assert not modules.is_sparse_conv(modules.ToDense())
    assert isinstance(layer, mx.SparseModule)
    assert isinstance(mx.SparseSequential(), mx.SparseModule)


@pytest.mark.parametrize(
    "option", [{"ndim": 4}, {"groups": 2}, {"transposed": True}, {"output_padding": (0, 1, 0)}], ids=str
)
def test_refused_options(mx, option):
    with pytest.raises(ValueError, match=f"SparseConvolution: {next(iter(option))} must be"):
        mx.SparseConvolution(**{"ndim": 3, "in_channels": 2, "out_channels": 2} | option)


def test_an_inverse_layer_needs_its_key_by_name(mx, x):
    with pytest.raises(ValueError, match="stride must be of integers"):
        mx.SparseInverseConv3d(3, 4, 3, "down")
    with pytest.raises(ValueError, match="indice_key must be that of an earlier"):
        mx.SparseInverseConv3d(3, 4, 3, 2)(x)


def test_tensor_attributes(mx, modules, x):
    grid = torch.zeros(1)
    x = mx.SparseConvTensor(x.features, x.indices, np.array(SHAPE, dtype=float), torch.tensor(2), grid)
    assert (x.spatial_shape, x.batch_size, x.spatial_size, x.sparity) == (SHAPE, 2, 210, 40 / 420)
    doubled = x.replace_feature(x.features * 2)
    x.features = x.features * 4
    assert_close(doubled.dense() * 2, densified(x))
    assert_close(modules.ToDense()(x), densified(x))
    assert doubled.grid is grid
    assert mx.SubMConv3d(3, 4, 1).double()(x).grid is x.grid
    assert modules.RemoveGrid()(x).grid is None


def test_keys_travel_with_the_output(mx, x):
    layers = mx.SubMConv3d(3, 3, 3, indice_key="same"), mx.SparseConv3d(3, 3, 2, 2, indice_key="down")
    y = mx.SparseSequential(*layers, mx.SubMConv3d(3, 3, 3)).double()(x)
    assert (x.indice_dict, list(y.indice_dict)) == ({}, ["same", "down"])
    assert y.find_indice_pair("down") is y.indice_dict["down"]
    assert y.find_indice_pair(None) is y.find_indice_pair("other") is None


@pytest.mark.parametrize("route", ["in a row", "branches", "handed over"])
def test_a_key_shared_by_different_kernels_is_refused(mx, x, route):
    sizes = 1, (1, 3, 3), (3, 1, 3)
    pointwise, first, second = (mx.SubMConv3d(3, 3, size, indice_key="key").double() for size in sizes)
    y = first(x)
    middle = pointwise(y)  # which takes no part in the sharing
    assert_close(first(middle).features, rows(conv3d(middle, first, padding=(0, 1, 1)), x.indices))
    if route == "handed over":
        keys, y = y.indice_dict, mx.SparseConvTensor(y.features, y.indices, SHAPE, 2)
        y.indice_dict = keys
    with pytest.raises(ValueError, match=r"'key' is shared by kernels of \(1, 3, 3\) and \(3, 1, 3\)"):
        second(x if route == "branches" else y)


@pytest.mark.parametrize("name", ["SubMConv3d", "SparseConv3d"])
def test_a_dilated_layer_loads_only_a_file_that_is_known_to_mean_the_same(mx, name):
    layer, twin = (getattr(mx, name)(2, 4, 3, dilation=2, bias=False) for _ in range(2))
    unmarked = {"weight": layer.weight.detach()}
    with pytest.raises(ValueError, match=r"weight has a dilation.+convert_weights"):
        twin.load_state_dict(unmarked, strict=False)
    with pytest.raises(ValueError, match="than in mx_driving, which ignores its dilation"):
        sparse.convert_weights(twin, unmarked, layout="mx_driving")
    for saved in dict(layer.state_dict()), sparse.convert_weights(twin, unmarked, layout="driveops"):
        twin.reset_parameters()
        twin.load_state_dict(saved)
        assert torch.equal(twin.weight, layer.weight)
    native = getattr(sparse, name)(2, 4, 3, dilation=2, bias=False)
    native.load_state_dict(sparse.convert_weights(native, layer.state_dict()))
    assert torch.equal(native.weight, layer.weight.permute(4, 0, 1, 2, 3))


def test_sequential_names_and_sparity(mx, modules, x):
    layer = mx.SparseConv3d(3, 4, 2, 2).double()
    model = mx.SparseSequential(OrderedDict(conv=layer), relu=nn.ReLU())
    model.add(modules.ToDense())
    model.add(nn.Flatten(), "flat")
    assert [name for name, _ in model.named_children()] == ["conv", "relu", "2", "flat"]
    assert (len(model), model[-4]) == (4, layer)
    y = layer(x)
    assert_close(model(x), densified(y).relu().flatten(1))
    assert model.sparity_dict == {"conv": 40 / 420, "2": len(y.features) / 36}


def test_sequential_writes_into_its_input_and_runs_on_an_empty_one(mx, x):
    expected = x.features.tanh().tanh()
    assert mx.SparseSequential(*[nn.Tanh()] * 2)(x) is x
    assert_close(x.features, expected)
    norm, empty = nn.BatchNorm1d(4), mx.SparseConvTensor(torch.ones(0, 3), x.indices[:0], SHAPE, 2)
    model = mx.SparseSequential(mx.SparseConv3d(3, 4, 3), norm, nn.Linear(4, 5))
    features = model(empty).features
    assert features.shape == (0, 5)
    assert not any(gradient.any() for gradient in torch.autograd.grad(features.sum(), [*model.parameters()]))
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0] * 4, [1] * 4)


def residual_block(mx):
    """As in a patched mmdet3d: mx_driving's layer in a subclass of mmcv's `SparseModule`."""

    class Block(type("SparseModule", (nn.Module,), {"__module__": "mmcv.ops.sparse_modules"})):
        def forward(self, x):
            y = self.conv(x)
            y.features = y.features + x.features
            return y

    block = Block()
    block.conv = mx.SubMConv3d(3, 3, 3, indice_key="block")
    return block.double()


def test_other_libraries_sparse_modules_get_the_tensor(mx, x):
    block = residual_block(mx)
    expected = rows(conv3d(x, block.conv, padding=1), x.indices) + x.features
    assert_close(mx.SparseSequential(block, sparse.SparseMaxPool3d(1))(x).features, expected)


def test_compiles_to_one_graph(mx, modules, x):
    down, up = (kind(3, 3, 3, 2, indice_key="down") for kind in (mx.SparseConv3d, mx.SparseInverseConv3d))
    model = mx.SparseSequential(residual_block(mx), down, nn.ReLU(), up, modules.ToDense()).double()

    def run(features, indices):
        return model(mx.SparseConvTensor(features, indices, SHAPE, 2))

    compiled = torch.compile(run, backend="eager", fullgraph=True)
    assert_close(compiled(x.features, x.indices), run(x.features, x.indices))


@pytest.mark.parametrize(("bias", "affine"), [(True, True), (False, False)])
def test_fused_equals_evaluation(mx, x, bias, affine):
    norm, unfoldable = nn.BatchNorm1d(4, eps=0.3, affine=affine), nn.BatchNorm1d(4, track_running_stats=False)
    for values in norm.running_mean, norm.running_var, *norm.parameters():
        nn.init.uniform_(values, 0.5, 2)
    layers = mx.SubMConv3d(3, 4, 3, bias=bias), norm, nn.ReLU(), mx.SparseConv3d(4, 4, 2), unfoldable
    model = mx.SparseSequential(*layers).double().eval()
    fused = model.fused()
    assert (len(fused), fused[0].fused_bn, model[0].fused_bn) == (4, True, False)
    assert_close(fused(x).features, model(x).features)


def test_output_sizes(mx):
    sizes = mx.modules.sparse_conv
    kernel_size, stride, padding, dilation, extra = (3, 2, 1), (2, 1, 3), (1, 0, 2), (1, 2, 1), (1, 0, 2)
    window = kernel_size, stride, padding, dilation
    grid, weight = torch.ones(1, *SHAPE), torch.ones(1, 1, *kernel_size)
    smaller = F.conv3d(grid, weight, None, stride, padding, dilation).shape[1:]
    larger = F.conv_transpose3d(grid, weight, None, stride, padding, extra, 1, dilation).shape[1:]
    assert sizes.get_conv_output_size(SHAPE, *window) == list(smaller)
    assert sizes.get_inverse_conv_output_size(SHAPE, *window, extra) == list(larger)
    assert sizes.get_deconv_output_size(SHAPE, *window, extra) == list(larger)
    whole_axis = [9], [-1], [2], [0], [1]
    assert sizes.get_conv_output_size(*whole_axis) == [1]
    assert sizes.get_inverse_conv_output_size(*whole_axis, [0]) == [1]
    with pytest.raises(ValueError, match=r"kernel_size must be at least 1, got \[-1\]"):
        sizes.get_deconv_output_size(*whole_axis, [0])
