"""mmcv's sparse layers, through its own classes, against loops over sites and dense layers."""

import gc
import importlib
import itertools
import math
import weakref

import pytest
import sparse_ranks
import torch
from torch.nn import functional as F

pytestmark = pytest.mark.models

SHAPES = {2: [7, 6], 3: [5, 7, 6], 4: [3, 4, 5, 4]}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def functions(ops):
    return importlib.import_module("mmcv.ops.sparse_ops")


def sample(ops, num_axes=3, count=50):
    """Shuffled sites in a batch of two, whose size is a tensor as in CenterPoint."""
    grid = 2, *SHAPES[num_axes]
    sites = torch.stack(torch.unravel_index(torch.randperm(math.prod(grid))[:count], grid), dim=1).int()
    features = torch.randn(count, 3, requires_grad=True)
    return ops.SparseConvTensor(features, sites, SHAPES[num_axes], torch.tensor(2).int())


def loop_pairs(x, layer, output_shape):
    """The output's sites, and a (tap, input row, output row) for each product."""
    window = layer.stride, layer.padding, layer.dilation
    if layer.subm:
        window = [1] * layer.ndim, [size // 2 for size in layer.kernel_size], layer.dilation
    sites, reached = [tuple(site) for site in x.indices.tolist()], []
    for tap, offsets in enumerate(itertools.product(*map(range, layer.kernel_size))):
        for row, (batch, *position) in enumerate(sites):
            axes = zip(position, offsets, *window, strict=True)
            if getattr(layer, "transposed", False):
                target = [i * s - p + k * d for i, k, s, p, d in axes]
            else:
                target = [(i + p - k * d) / s for i, k, s, p, d in axes]
            if all(each in range(size) for each, size in zip(target, output_shape, strict=True)):
                reached.append((tap, row, (batch, *map(int, target))))
    outputs = sites if layer.subm else sorted({site for _, _, site in reached})
    rows = {site: row for row, site in enumerate(outputs)}
    return [list(site) for site in outputs], [(k, i, rows[site]) for k, i, site in reached if site in rows]


def as_mmcv_follows(pairs, num_sites):
    """In a submanifold, the first tap with the most pairs joins each row to itself instead."""
    taps = [tap for tap, _, _ in pairs]
    busiest = max(sorted(set(taps)), key=taps.count)
    return [pair for pair in pairs if pair[0] != busiest] + [(busiest, row, row) for row in range(num_sites)]


def loop_conv(features, layer, pairs, num_outputs):
    taps, inputs, outputs = torch.tensor(pairs).T
    products = features.double()[inputs, None] @ layer.weight.double().flatten(0, -3)[taps]
    return layer.bias.double().repeat(num_outputs, 1).index_add(0, outputs, products[:, 0]).float()


def assert_same_with_gradients(actual, expected, *inputs):
    torch.testing.assert_close(actual, expected)
    weights = torch.randn_like(actual)
    gradients = (torch.autograd.grad(each, inputs, weights, retain_graph=True) for each in (actual, expected))
    torch.testing.assert_close(*gradients)


LAYERS = [
    ("SubMConv3d", 3, {}),
    ("SubMConv3d", (1, 3, 2), {"stride": 2, "padding": 5}),
    ("SubMConv3d", 3, {"dilation": (2, 1, 3)}),
    ("SubMConv3d", 3, {"dilation": 2}),
    ("SubMConv2d", (3, 5), {}),
    ("SubMConv2d", (2, 3), {"dilation": (3, 2)}),
    ("SubMConv4d", 3, {}),
    ("SparseConv3d", 3, {"stride": 2, "padding": (0, 1, 1)}),
    ("SparseConv3d", (3, 1, 1), {"stride": (2, 1, 1)}),
    ("SparseConv3d", (2, 3, 2), {"dilation": 2, "padding": 1}),
    ("SparseConv2d", (3, 2), {"stride": (2, 3), "padding": 1}),
    ("SparseConv4d", (2, 3, 1, 3), {"stride": 2, "padding": (0, 1, 0, 1)}),
    ("SparseConvTranspose3d", (3, 2, 3), {"stride": (2, 3, 1), "padding": (1, 0, 1)}),
    ("SparseConvTranspose2d", 3, {"dilation": 2}),
]


@pytest.mark.parametrize(("name", "kernel_size", "options"), LAYERS)
def test_layers_match_loops(ops, name, kernel_size, options):
    layer = getattr(importlib.import_module("mmcv.ops.sparse_conv"), name)(3, 4, kernel_size, **options)
    x = sample(ops, layer.ndim)
    y = layer(x)
    sites, pairs = loop_pairs(x, layer, y.spatial_shape)
    assert y.indices.dtype == torch.int32
    assert y.indices.tolist() == sites
    followed = as_mmcv_follows(pairs, len(sites)) if layer.subm else pairs
    expected = loop_conv(x.features, layer, followed, len(sites))
    assert_same_with_gradients(y.features, expected, x.features, layer.weight, layer.bias)

    table, counts = y.indice_dict[None][2:4]
    assert (table.dtype, counts.dtype) == (torch.int32, torch.int32)
    assert table.shape == (math.prod(layer.kernel_size), 2, 50)
    listed = [(tap, *pair) for tap, count in enumerate(counts) for pair in table[tap, :, :count].T.tolist()]
    assert sorted(listed) == sorted(pairs)
    assert (table == -1).sum() == table.numel() - 2 * len(pairs)


@pytest.mark.parametrize("transposed", [False, True])
def test_layers_match_dense_ones(ops, transposed):
    x = sample(ops)
    x.batch_size = 2
    layer = (ops.SparseConvTranspose3d if transposed else ops.SparseConv3d)(3, 4, (3, 2, 3), 2, 1, bias=False)
    weight = layer.weight.permute(3, 4, 0, 1, 2) if transposed else layer.weight.permute(4, 3, 0, 1, 2)
    expected = (F.conv_transpose3d if transposed else F.conv3d)(
        x.dense().double(), weight.double(), None, 2, 1
    )
    assert_same_with_gradients(layer(x).dense(), expected.float(), x.features, layer.weight)


def test_an_inverse_layer_returns_to_the_sites_of_its_key(ops):
    x = sample(ops)
    down, up = ops.SparseConv3d(3, 5, 3, 2, indice_key="a"), ops.SparseInverseConv3d(5, 2, 3, indice_key="a")
    middle = down(x)
    y = up(middle)
    assert torch.equal(y.indices, x.indices)
    pairs = [(tap, output, row) for tap, row, output in loop_pairs(x, down, middle.spatial_shape)[1]]
    assert_same_with_gradients(y.features, loop_conv(middle.features, up, pairs, 50), x.features, up.weight)


@pytest.mark.parametrize("kernel_size", [(3, 1, 3), (3, 3, 3)])
def test_a_shared_key_keeps_the_first_layers_pairs_as_cylinder3d_needs(ops, kernel_size):
    x = sample(ops)
    first, second = (ops.SubMConv3d(3, 3, size, indice_key="a") for size in ((1, 3, 3), kernel_size))
    middle = first(x)
    expected = loop_conv(middle.features, second, loop_pairs(x, first, x.spatial_shape)[1], 50)
    assert_same_with_gradients(second(middle).features, expected, x.features, second.weight)
    with pytest.raises(ValueError, match="at least the pairs' 9 taps"):
        ops.SubMConv3d(3, 3, (3, 1, 1), indice_key="a")(middle)


@pytest.mark.parametrize("name", ["SubMConv3d", "SparseConv3d"])
def test_a_kernel_of_1_ignores_its_stride_and_its_key(ops, name):
    x, layer = (
        ops.SubMConv3d(3, 3, 3, indice_key="a")(sample(ops)),
        getattr(ops, name)(3, 4, 1, 2, 1, indice_key="a"),
    )
    y = layer(x)
    assert (y.indices.tolist(), y.spatial_shape) == (x.indices.tolist(), SHAPES[3])
    torch.testing.assert_close(y.features, x.features @ layer.weight[0, 0, 0] + layer.bias)


@pytest.mark.parametrize("dilation", [1, 2])
def test_the_extension_follows_the_busiest_tap_in_copied_pairs_and_both_passes(ops, functions, dilation):
    x, layer = sample(ops), ops.SubMConv3d(3, 4, 3, dilation=dilation)
    pairs, counts = (table.clone() for table in layer(x).indice_dict[None][2:4])
    expected = loop_conv(x.features, layer, as_mmcv_follows(loop_pairs(x, layer, SHAPES[3])[1], 50), 50)
    inputs, upstream = (x.features, layer.weight), torch.randn(50, 4)
    torch.testing.assert_close(
        functions.indice_conv(*inputs, pairs, counts, 50, False, True) + layer.bias, expected
    )
    gradients = functions.indice_conv_backward(*inputs, upstream, pairs, counts, False, True)
    torch.testing.assert_close(tuple(gradients), torch.autograd.grad(expected, inputs, upstream))


def test_a_wider_kernel_gives_what_0_1_0_gave_for_a_dilated_submanifold(ops):
    """The changelog's upgrade step."""
    x, old, new = sample(ops), ops.SubMConv3d(3, 4, 3, dilation=2), ops.SubMConv3d(3, 4, 7)
    weight = torch.zeros_like(new.weight)
    weight[2::2, 2::2, 2::2] = old.weight
    new.load_state_dict({"weight": weight, "bias": old.bias})
    torch.testing.assert_close(
        new(x).features, loop_conv(x.features, old, loop_pairs(x, old, SHAPES[3])[1], 50)
    )


def test_an_export_returns_mmcvs_tensor(ops):
    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = ops.SubMConv3d(3, 4, 3)

        def forward(self, features, indices):
            return self.layer(ops.SparseConvTensor(features, indices, SHAPES[3], 2))

    model, (example, other) = (
        Encoder(),
        ((x.features.detach(), x.indices) for x in (sample(ops), sample(ops))),
    )
    actual = torch.export.export(model, example).module()(*other)
    assert type(actual) is ops.SparseConvTensor
    torch.testing.assert_close(actual.dense(), model(*other).dense())


def test_ranks_stay_in_step(tmp_path):
    sparse_ranks.assert_ranks_stay_in_step(["mmcv"], tmp_path)


@pytest.mark.parametrize(("num_axes", "window"), [(3, (2, 2)), (2, (3, 1, 1))])
def test_the_pool_starts_from_zero_and_gives_every_tie_the_gradient(ops, num_axes, window):
    x, layer = sample(ops, num_axes), getattr(ops, f"SparseMaxPool{num_axes}d")(*window)
    x.features = torch.randint(-2, 2, (50, 3)).float().requires_grad_()
    y = layer(x)
    sites, pairs = loop_pairs(x, layer, y.spatial_shape)
    values, weights = x.features.detach(), torch.randn(len(sites), 3)
    expected, gradient = torch.zeros(len(sites), 3), torch.zeros(50, 3)
    for _, row, output in pairs:
        expected[output] = expected[output].maximum(values[row])
    for _, row, output in pairs:
        gradient[row] += weights[output] * (values[row] == expected[output])
    assert y.indices.tolist() == sites
    assert torch.equal(y.features, expected)
    torch.testing.assert_close(torch.autograd.grad(y.features, x.features, weights)[0], gradient)


def test_layers_take_no_rows(ops):
    x = sample(ops, count=0)
    layers = ops.SparseSequential(
        ops.SubMConv3d(3, 3, 3),
        ops.SubMConv3d(3, 3, 3, dilation=2),
        ops.SparseConvTranspose3d(3, 3, 2, 2),
        ops.SparseMaxPool3d(2, 2),
        torch.nn.BatchNorm1d(3),
        ops.SparseConv3d(3, 3, 3, 2, indice_key="a"),
        ops.SparseInverseConv3d(3, 4, 3, indice_key="a"),
    )
    y = layers(x)
    assert (y.features.shape, y.indices.shape) == ((0, 4), (0, 4))
    y.features.sum().backward()
    assert not any(parameter.grad.any() for parameter in layers.parameters())


def test_an_inverse_layer_gives_its_bias_where_no_window_held_a_site(ops):
    x = ops.SparseConvTensor(torch.ones(1, 3), torch.tensor([[0, 2, 2]]).int(), [3, 3], 1)
    middle = ops.SparseConv2d(3, 3, 2, 2, indice_key="a")(x)
    up = ops.SparseInverseConv2d(3, 4, 2, indice_key="a")
    assert len(middle.features) == 0
    assert torch.equal(up(middle).features, up.bias[None])


def test_half_features_with_a_fused_bias_and_a_callers_grid(ops):
    x, layer = sample(ops), ops.SparseConv3d(3, 4, 3, 2)
    expected = layer(x).features
    x.features, x.grid, layer.fused_bn = x.features.half(), torch.full((2 * 5 * 7 * 6,), -1).int(), True
    torch.testing.assert_close(layer.half()(x).features, expected.half(), atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("inverse", [False, True])
def test_copied_pairs_give_the_same(ops, functions, inverse):
    sites, pairs, counts = functions.get_indice_pairs(sample(ops).indices, 2, SHAPES[3], 3, 2, 1)
    num_inputs, num_outputs = (len(sites), 50) if inverse else (50, len(sites))
    inputs, gradient = (torch.randn(num_inputs, 3), torch.randn(27, 3, 4)), torch.randn(num_outputs, 4)
    results = [
        (
            functions.indice_conv(*inputs, *tables, num_outputs, inverse),
            functions.indice_conv_backward(*inputs, gradient, *tables, inverse),
        )
        for tables in ((pairs, counts), (pairs.clamp(min=0), counts.clone()))
    ]
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("inference", [False, True])
def test_submanifolds_share_pairs_until_something_is_written(ops, functions, inference):
    def build(sites, kernel_size=3):
        return functions.get_indice_pairs(sites, 2, SHAPES[3], kernel_size, subm=True)[1:]

    def convolve(pairs, counts):
        return functions.indice_conv(torch.ones(50, 1), torch.ones(27, 1, 1), pairs, counts, 50)

    with torch.inference_mode(inference):
        sites = sample(ops).indices
        pairs, counts = build(sites)
        assert build(sites)[0] is pairs
        assert len(build(sites, (1, 3, 3))[0]) == 9

        sites.numpy()[:] = sample(ops).indices.numpy()
        torch.testing.assert_close(build(sites), build(sites.clone()))
        pairs, counts = build(sites)
        expected = convolve(pairs, counts)
        counts[13] = 0
        assert torch.equal(convolve(pairs, counts), expected - 1)
        pairs, counts = build(sites)
        pairs[13] = -1
        assert torch.equal(convolve(pairs, counts), expected - 1)
        assert torch.equal(convolve(*build(sites)), expected)


def test_pairs_go_with_their_tensor(ops):
    y = ops.SubMConv3d(3, 3, 3)(sample(ops))
    y.features.sum().backward()
    pairs = weakref.ref(y.indice_dict[None][2])
    del y
    gc.collect()
    assert pairs() is None


@pytest.mark.parametrize("options", [{"subm": True}, {}, {"subm": True, "dilation": 2}, {"transpose": True}])
@pytest.mark.parametrize("site", [[0, 1, 1], [0, 7, 0], [2, 0, 0], [0, 0, -1]])
def test_a_repeated_or_outside_site_raises(functions, site, options):
    with pytest.raises(ValueError, match=r"(coords|indices) must be"):
        functions.get_indice_pairs(torch.tensor([[0, 1, 1], site]).int(), 2, SHAPES[2], **options)
