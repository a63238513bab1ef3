"""Transposed layers and global pools: padding, keys, checkpoints and tracing."""

import io

import pytest
import torch
from harness import assert_identical, upstream_like
from torch import nn
from torch.nn import functional as F

from driveops import sparse
from driveops.sparse import SparseConvTensor, SparseConvTranspose3d, convert_weights
from driveops_testing.families.sparse import draw_sites

SHAPE = [4, 5, 6]
global_pools = pytest.mark.parametrize("pool", [sparse.SparseGlobalMaxPool, sparse.SparseGlobalAvgPool])


def voxels(count=20):
    return SparseConvTensor(torch.randn(count, 3).double(), draw_sites(count, 2, *SHAPE), SHAPE, 2)


def with_padding(input):
    """Before the sites. Its features are never to be read."""
    features = F.pad(input.features, (0, 0, 3, 0), value=torch.nan)
    coords = F.pad(input.indices, (0, 0, 3, 0), value=-1)
    return SparseConvTensor(features, coords, input.spatial_shape, input.batch_size, padded=True)


class Decoder(nn.Module):
    def __init__(self, capacity=None):
        super().__init__()
        torch.manual_seed(1)
        self.layers = sparse.SparseSequential(
            SparseConvTranspose3d(3, 4, 3, 2, 1, output_padding=1, indice_key="up", capacity=capacity),
            sparse.SparseAvgPool3d(2, indice_key="down", capacity=capacity),
            sparse.SparseInverseConv3d(4, 4, 2, "down"),
            sparse.SparseGlobalAvgPool(),
        ).double()

    def forward(self, features, coords):
        return self.layers(SparseConvTensor(features, coords, SHAPE, 2, padded=True))


@pytest.mark.parametrize("count", [0, 20])
@pytest.mark.parametrize("capacity", [None, 600])
def test_padding_changes_no_value_and_no_gradient(count, capacity):
    input = voxels(count)
    input.features.requires_grad_()
    results = []
    for model, given in (Decoder(capacity), with_padding(input)), (Decoder(), input):
        output = model.layers(given)
        variables = [input.features, *model.parameters()]
        results.append((output, torch.autograd.grad(output, variables, upstream_like(output))))
    torch.testing.assert_close(*results)


@pytest.mark.cpu
def test_an_overflow_raises_on_the_cpu():
    with pytest.raises(ValueError, match="capacity must be at least the number of outputs, 160, got 159"):
        SparseConvTranspose3d(3, 4, 2, 2, capacity=159).double()(voxels())


@pytest.mark.cuda
@global_pools
def test_on_cuda_an_overflow_reaches_the_samples_that_it_cut_off(pool):
    output = SparseConvTranspose3d(3, 4, 2, 2, capacity=5).double()(voxels())
    assert output.has_overflowed()
    assert pool()(output).isnan().all()


@pytest.mark.cpu
@pytest.mark.slow
@pytest.mark.parametrize("capacity", [None, 900])
def test_a_decoder_compiles_whole_and_exports(capacity):
    torch.compiler.reset()
    model = Decoder(capacity)
    example, other = ((input.features, input.indices) for input in (voxels(20), voxels(30)))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    saved = io.BytesIO()
    torch.export.save(
        torch.export.export(model, example, dynamic_shapes=[{0: torch.export.Dim.AUTO}] * 2), saved
    )
    compiled(*example)
    actual, expected = compiled(*other), model(*other)
    assert_identical(torch.export.load(io.BytesIO(saved.getvalue())).module()(*other), expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(rows.sum(), [*model.parameters()]) for rows in (actual, expected))
    )


def test_the_inverse_of_a_transposed_layer_is_a_convolution_at_the_first_sites():
    input = voxels()
    fine = SparseConvTranspose3d(3, 4, 3, 2, 1, indice_key="up").double()(input)
    layer = sparse.SparseInverseConv3d(4, 5, 3, "up").double()
    output, grid = layer(fine), F.conv3d(fine.dense(), layer.weight.movedim(-1, 1), layer.bias, 2, 1)
    assert_identical(output.indices, input.indices)
    torch.testing.assert_close(output.features, grid.movedim(1, -1)[tuple(input.indices.T)])


def test_layers_with_one_window_do_not_take_each_others_rules():
    input = voxels()
    layers = [SparseConvTranspose3d(3, 3, 1, output_padding=extra) for extra in (0, 1, -1)]
    layers += [sparse.SparseConv3d(3, 3, 2, 2), SparseConvTranspose3d(3, 3, 2, 2)]
    outputs = [layer.double()(input) for layer in layers]
    assert [output.spatial_shape for output in outputs] == [
        SHAPE,
        [5, 6, 7],
        [3, 4, 5],
        [2, 2, 3],
        [8, 10, 12],
    ]
    assert_identical(outputs[0].indices, input.indices)
    assert len(outputs[2].indices) == (input.indices[:, 1:] < torch.tensor([3, 4, 5])).all(dim=1).sum()


def test_the_base_classes_need_only_their_attributes():
    class Transposed(sparse.SparseConvolution):
        ndim, transposed, weight_layout = 3, True, "KCO"

    class Pool(sparse.SparseAvgPool):
        ndim = 3

    layer, native, input = (
        Transposed(3, 4, 2, 2).double(),
        SparseConvTranspose3d(3, 4, 2, 2).double(),
        voxels(),
    )
    layer.load_state_dict(convert_weights(layer, native.state_dict(), layout="spconv2"))
    torch.testing.assert_close(
        Pool(3)(layer(input)).dense(), sparse.SparseAvgPool3d(3)(native(input)).dense()
    )
    with pytest.raises(ValueError, match="output_padding must be 0 unless the layer is transposed, got 1"):
        sparse.SparseConv3d(3, 4, 2, 2, output_padding=1)


@pytest.mark.cpu
def test_a_dense_transposed_layer_converts_both_ways():
    dense, layer = nn.ConvTranspose3d(3, 3, 2, 2, bias=False), SparseConvTranspose3d(3, 3, 2, 2, bias=False)
    layer.double().load_state_dict(convert_weights(layer, dense.double().state_dict(), layout="torch"))
    input = voxels()
    torch.testing.assert_close(layer(input).dense(), dense(input.dense()))
    assert_identical(convert_weights(layer, layer.state_dict(), to="torch"), dense.state_dict())


@pytest.mark.cpu
def test_weights_on_four_axes_convert():
    layer = sparse.SparseConvTranspose4d(6, 7, (2, 3, 4, 5))
    saved = convert_weights(layer, layer.state_dict(), to="mmcv")
    assert_identical(saved["weight"], layer.weight.detach().permute(1, 2, 3, 4, 5, 0))
    assert_identical(convert_weights(layer, saved), layer.state_dict())


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("spconv2", r"output_padding of \(-2, -2, -2\)"),
        ("mmcv", "crops"),
        ("mx_driving", "ignores its dilation"),
    ],
)
def test_a_dilated_transposed_layer_is_refused_for_libraries_with_another_grid(library, message):
    layer = SparseConvTranspose3d(3, 4, 3, dilation=2)
    with pytest.raises(ValueError, match=message):
        convert_weights(layer, layer.state_dict(), to=library)


@global_pools
@pytest.mark.parametrize("padded", [False, True])
def test_a_global_pool_reduces_each_sample(pool, padded):
    coords = draw_sites(30, 2, 9, 9) * torch.tensor([2, 1, 1])  # samples 1 and 3 are empty
    features = (torch.randn(30, 5).double() - 9).requires_grad_()
    input = SparseConvTensor(features, coords, (9, 9), 4)
    reduce = torch.amax if pool is sparse.SparseGlobalMaxPool else torch.mean
    first, third = (reduce(features[coords[:, 0] == sample], 0) for sample in (0, 2))
    expected = torch.stack([first, torch.zeros(5), third, torch.zeros(5)])
    actual = pool()(with_padding(input) if padded else input)
    coords.zero_()
    torch.testing.assert_close(
        *((rows, torch.autograd.grad(rows, features, upstream_like(rows))) for rows in (actual, expected))
    )


def outside(sample):
    return SparseConvTensor(torch.ones(2, 1).half(), torch.tensor([[0, 0], [sample, 0]]), [1], 2)


@pytest.mark.cpu
@global_pools
@pytest.mark.parametrize("sample", [-1, 2])
def test_a_global_pool_refuses_a_sample_outside_the_batch(pool, sample):
    with pytest.raises(ValueError, match=f"^{pool.__name__}: indices must be within batch_size 2, got"):
        pool()(outside(sample))
    with pytest.raises(ValueError, match="input must be a SparseConvTensor"):
        pool()(torch.ones(2, 1))


@pytest.mark.cuda
@global_pools
@pytest.mark.parametrize("sample", [-1, 2])
def test_on_cuda_a_sample_outside_the_batch_gives_nan(pool, sample):
    assert pool()(outside(sample)).isnan().all()
    assert_identical(pool()(outside(1)), torch.ones(2, 1).half())
