"""Each layer against torch's dense one, in float64."""

import random

import pytest
import torch
from harness import assert_identical, upstream_like
from torch import nn
from torch.nn import functional as F

from driveops import sparse
from driveops_testing.families.sparse import draw_sites

pytestmark = pytest.mark.usefixtures("variant")
seeded = pytest.mark.parametrize("seed", range(12))


def on_each_slice(layer, grid, *arguments):
    """A 3-D layer on the last axes of `[B, C, T, Z, Y, X]`."""
    slices = layer(grid.movedim(2, 1).flatten(0, 1), *arguments)
    return slices.unflatten(0, (len(grid), -1)).movedim(1, 2)


def first_axis_reads(grid, kernel, stride, padding, dilation, fill):
    """What each kernel offset reads along T."""
    padded = F.pad(grid, (0,) * 6 + (padding,) * 2, value=fill)
    return padded.unfold(2, (kernel - 1) * dilation + 1, stride)[..., ::dilation].unbind(-1)


def conv4d(grid, weight, bias, stride, padding, dilation):
    first, others = zip(*((sizes[0], sizes[1:]) for sizes in (stride, padding, dilation)), strict=True)
    reads = first_axis_reads(grid, weight.shape[2], *first, fill=0)
    return sum(
        on_each_slice(F.conv3d, read, weight[:, :, tap], None if tap else bias, *others)
        for tap, read in enumerate(reads)
    )


def conv_transpose4d(grid, weight, bias, stride, padding, output_padding=(0,) * 4, dilation=(1,) * 4):
    others = stride[1:], padding[1:], output_padding[1:], 1, dilation[1:]
    starts = torch.arange(grid.shape[2]) * stride[0]
    length = int(starts[-1]) + (weight.shape[2] - 1) * dilation[0] + 1
    output = 0
    for tap, taps in enumerate(weight.unbind(2)):
        part = on_each_slice(F.conv_transpose3d, grid, taps, None, *others)
        spread = part.new_zeros(*part.shape[:2], length, *part.shape[3:])
        output = output + spread.index_copy(2, starts + tap * dilation[0], part)
    output = F.pad(output, (0,) * 6 + (-padding[0], output_padding[0] - padding[0]))
    return output if bias is None else output + bias.view(-1, 1, 1, 1, 1)


def max_pool4d(grid, *window):
    reads = first_axis_reads(grid, *(sizes[0] for sizes in window), fill=-torch.inf)
    return on_each_slice(F.max_pool3d, torch.stack(reads).amax(0), *(sizes[1:] for sizes in window))


FOUR_AXES = {"conv": conv4d, "conv_transpose": conv_transpose4d, "max_pool": max_pool4d}


class Trial:
    def __init__(self, seed):
        torch.manual_seed(seed)
        chance, self.ndim = random.Random(seed), (2, 3, 1, 4)[seed % 4]

        def draw(low, high):
            return tuple(chance.randint(low, high) for _ in range(self.ndim))

        self.kernel, self.stride, self.dilation, self.shape = draw(1, 4), draw(1, 3), draw(1, 2), draw(7, 9)
        self.padding = tuple(chance.randint(0, size // 2) for size in self.kernel)
        self.window = self.kernel, self.stride, self.padding, self.dilation
        self.channels = tuple(chance.randint(1, 9 if self.ndim < 4 else 3) for _ in range(2))
        self.coords = draw_sites(chance.randint(1, 60), 2, *self.shape)
        self.features = torch.randn(len(self.coords), self.channels[0], dtype=torch.float64).requires_grad_()
        self.input = sparse.SparseConvTensor(self.features, self.coords.int(), self.shape, 2)

    def layer(self, kind, *arguments, **keywords):
        return getattr(sparse, f"{kind}{self.ndim}d")(*arguments, **keywords).double()

    def dense_layer(self, kind):
        return FOUR_AXES[kind] if self.ndim == 4 else getattr(F, f"{kind}{self.ndim}d")

    def mask(self):
        return scattered(torch.ones(len(self.coords), 1).double(), self.coords, self.shape)

    def window_sums(self, grid):
        ones = grid.new_ones(1, 1, *self.kernel)
        sums = self.dense_layer("conv")(grid.flatten(0, 1)[:, None], ones, None, *self.window[1:])
        return sums[:, 0].unflatten(0, grid.shape[:2])

    def active_outputs(self, counts=None):
        if sparse.Window(*self.window).is_pointwise():
            return self.coords.int()
        return (self.window_sums(self.mask()) if counts is None else counts)[:, 0].nonzero().int()


def scattered(features, coords, shape, fill=0):
    grid = features.new_full((2, *shape, features.shape[1]), fill)
    return grid.index_put(tuple(coords.T), features).movedim(-1, 1)


def assert_is_dense_at_its_sites(output, grid, variables):
    expected = grid.movedim(1, -1)[tuple(output.indices.T)]
    assert output.spatial_shape == list(grid.shape[2:])
    torch.testing.assert_close(output.features, expected, rtol=0, atol=1e-12)
    gradients = (
        torch.autograd.grad(rows, variables, upstream_like(rows)) for rows in (output.features, expected)
    )
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-11)


@seeded
def test_submanifold(seed):
    trial = Trial(seed)
    kernel = trial.kernel if seed < 5 else tuple(size | 1 for size in trial.kernel)
    layer = trial.layer("SubMConv", *trial.channels, kernel, padding=seed % 2, dilation=trial.dilation)
    padding = [size // 2 * step for size, step in zip(kernel, trial.dilation, strict=True)]
    input = scattered(trial.features, trial.coords, trial.shape)
    grid = trial.dense_layer("conv")(
        input, layer.weight.movedim(-1, 1), layer.bias, (1,) * trial.ndim, padding, trial.dilation
    )
    output = layer(trial.input)
    assert_identical(output.indices, trial.coords.int())
    assert_is_dense_at_its_sites(
        output, grid[(..., *map(slice, trial.shape))], [trial.features, *layer.parameters()]
    )


@seeded
def test_strided(seed):
    trial = Trial(seed)
    layer = trial.layer("SparseConv", *trial.channels, *trial.window)
    input = scattered(trial.features, trial.coords, trial.shape)
    grid = trial.dense_layer("conv")(input, layer.weight.movedim(-1, 1), layer.bias, *trial.window[1:])
    output = layer(trial.input)
    assert_identical(output.indices, trial.active_outputs())
    assert_is_dense_at_its_sites(output, grid, [trial.features, *layer.parameters()])


@seeded
def test_pool(seed):
    trial = Trial(seed)
    input = scattered(trial.features, trial.coords, trial.shape, fill=-100)
    output = trial.layer("SparseMaxPool", *trial.window)(trial.input)
    assert_identical(output.indices, trial.active_outputs())
    assert_is_dense_at_its_sites(
        output, trial.dense_layer("max_pool")(input, *trial.window), [trial.features]
    )


@seeded
def test_average_pool(seed):
    trial = Trial(seed)
    sums = trial.window_sums(scattered(trial.features, trial.coords, trial.shape))
    output = trial.layer("SparseAvgPool", *trial.window)(trial.input)
    assert_identical(output.indices, trial.active_outputs())
    assert_is_dense_at_its_sites(
        output, sums / trial.window_sums(trial.mask()).clamp(min=1), [trial.features]
    )


@seeded
def test_transposed(seed):
    trial = Trial(seed)
    extra = tuple(seed % step for step in trial.stride)
    layer = trial.layer("SparseConvTranspose", *trial.channels, *trial.window, output_padding=extra)

    def dense(grid, weight, bias):
        return trial.dense_layer("conv_transpose")(
            grid, weight, bias, trial.stride, trial.padding, extra, dilation=trial.dilation
        )

    output = layer(trial.input)
    reached = dense(trial.mask(), torch.ones(1, 1, *trial.kernel).double(), None)
    assert_identical(output.indices, trial.active_outputs(reached))
    grid = dense(
        scattered(trial.features, trial.coords, trial.shape), layer.weight.movedim(-1, 0), layer.bias
    )
    assert_is_dense_at_its_sites(output, grid, [trial.features, *layer.parameters()])


@seeded
def test_inverse(seed):
    trial = Trial(seed)
    inputs, outputs = trial.channels
    down = ("SparseMaxPool",) if seed % 3 == 0 else ("SparseConv", inputs, inputs)
    coarse = trial.layer(*down, *trial.window, indice_key="down")(trial.input)
    coarse = trial.layer("SubMConv", inputs, inputs, 3, indice_key="down")(coarse)
    features = coarse.features.detach().requires_grad_()
    layer = trial.layer("SparseInverseConv", inputs, outputs, trial.kernel, "down")
    input = F.pad(scattered(features, coarse.indices, coarse.spatial_shape), (0, 1) * trial.ndim)
    grid = trial.dense_layer("conv_transpose")(
        input, layer.weight.movedim(-1, 0), layer.bias, trial.stride, trial.padding, dilation=trial.dilation
    )
    output = layer(coarse.replace_feature(features))
    assert_identical(output.indices, trial.coords.int())
    assert_is_dense_at_its_sites(
        output, grid[(..., *map(slice, trial.shape))], [features, *layer.parameters()]
    )


@pytest.mark.parametrize("shape", [(5,), (3, 5), (4, 3, 5)], ids=str)
@pytest.mark.parametrize("channels_first", [True, False])
def test_dense(shape, channels_first):
    coords, features = draw_sites(7, 2, *shape), torch.randn(7, 6, requires_grad=True)
    grid = sparse.SparseConvTensor(features, coords, shape, 2).dense(channels_first)
    expected = scattered(features, coords, shape).movedim(1, 1 if channels_first else -1)
    assert grid.is_contiguous()
    assert_identical(grid, expected)
    assert_identical(*(torch.autograd.grad(each, features, upstream_like(grid)) for each in (grid, expected)))


@pytest.mark.parametrize("batch_size", [0, 2])
def test_no_sites_at_all(batch_size):
    model = sparse.SparseSequential(
        sparse.SubMConv3d(3, 4, 3),
        nn.BatchNorm1d(4),
        sparse.SparseConv3d(4, 5, 3, 2, 1, indice_key="down"),
        sparse.SparseInverseConv3d(5, 6, 3, "down"),
        nn.Linear(6, 7),
        sparse.SparseMaxPool3d(2),
        sparse.SparseConvTranspose3d(7, 7, 2, 2),
        sparse.SparseAvgPool3d(2),
    )
    grid = model(
        sparse.SparseConvTensor(torch.ones(0, 3), torch.ones(0, 4).int(), (4, 6, 8), batch_size)
    ).dense()
    assert_identical(grid, torch.zeros(batch_size, 7, 2, 3, 4))
    grid.sum().backward()
    assert not any(parameter.grad.any() for parameter in model.parameters())
    assert model[1].running_var.tolist() == [1] * 4


def test_a_pointwise_layer_keeps_the_order_of_rows_but_honours_a_stride():
    input = sparse.SparseConvTensor(
        torch.randn(3, 2), torch.tensor([[0, 2, 2], [0, 0, 1], [0, 0, 0]]), (3, 3), 1
    )
    layer = sparse.SparseConv2d(2, 4, 1)
    torch.testing.assert_close(
        layer(input).features, F.linear(input.features, layer.weight[:, 0, 0], layer.bias)
    )
    assert sparse.SparseConv2d(2, 4, 1, stride=2)(input).indices.tolist() == [[0, 0, 0], [0, 1, 1]]


def test_under_autocast_a_layer_takes_its_dtype_as_a_dense_one_does():
    trial = Trial(1)
    layer, input = trial.layer("SubMConv", *trial.channels, 3), trial.input
    expected = layer(input).features
    with torch.autocast("cpu", torch.bfloat16):
        assert_identical(layer(input).features, expected)
        narrow = layer.float()(input.replace_feature(input.features.float())).features
    assert narrow.dtype == torch.bfloat16
    torch.testing.assert_close(narrow.double(), expected, rtol=0, atol=0.02)
    narrow.sum().backward()
    assert layer.weight.grad.dtype == torch.float32
