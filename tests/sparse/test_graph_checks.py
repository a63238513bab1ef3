"""Bad indices raise in a compiled or exported graph, as they do in eager mode."""

import pytest
import torch
from torch import nn

from driveops import sparse
from driveops.sparse import SparseConvTensor
from driveops_testing.families.sparse import draw_sites

pytestmark = pytest.mark.cpu

SHAPE, COUNT, CHANNELS = [16, 16], 100, 256  # enough for Inductor to use threads in the softmax


class Pooled(nn.Module):
    message = "SparseGlobalMaxPool: indices must be within batch_size"

    def forward(self, features, indices, shift):
        return sparse.SparseGlobalMaxPool()(SparseConvTensor(features, indices + shift, SHAPE, 2))


class Summed(nn.Module):
    message = "SparseConvTensor: indices must be within the batch and the grid"

    def forward(self, features, indices, shift):
        first, second = (SparseConvTensor(features, each, SHAPE, 2) for each in (indices, indices + shift))
        return (first + second).features


class Inverted(nn.Module):
    message = "SparseInverseConv2d: input must be on the sites that 'down' gave"

    def __init__(self):
        super().__init__()
        self.down = sparse.SparseConv2d(CHANNELS, CHANNELS, 2, 2, indice_key="down", capacity=COUNT)
        self.up = sparse.SparseInverseConv2d(CHANNELS, CHANNELS, 2, "down")

    def forward(self, features, indices, shift):
        coarse = self.down(SparseConvTensor(features, indices, SHAPE, 2))
        coarse.indices = coarse.indices + shift
        return self.up(coarse.replace_feature(coarse.features.softmax(dim=1))).features


def assert_checks(model, make_graph):
    features, indices = torch.randn(COUNT, CHANNELS, requires_grad=True), draw_sites(COUNT, 2, *SHAPE)
    shift = torch.zeros_like(indices)
    graph = make_graph(model, (features, indices, shift))
    actual, expected = graph(features, indices, shift), model(features, indices, shift)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), features) for each in (actual, expected)))
    shift[5, 0] = 7
    with pytest.raises(ValueError, match=model.message):
        graph(features, indices, shift)


@pytest.mark.parametrize("model", [Pooled, Summed, Inverted])
def test_an_exported_program_checks_its_indices(model):
    assert_checks(model(), lambda model, example: torch.export.export(model, example).module())


@pytest.mark.slow
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("model", [Pooled, Summed, Inverted])
def test_inductor_keeps_the_check_out_of_its_parallel_loops(model):
    """An exception in one of those would end the process."""
    torch.compiler.reset()
    assert_checks(model(), lambda model, example: torch.compile(model, fullgraph=True))
