"""The attention modules that repositories install at the top level, called as their wrappers call them."""

import importlib
import itertools
import sys

import pytest
import torch
from torch.testing import assert_close

import driveops.compat


@pytest.fixture
def load():
    """Imports an extension, and forgets it after the test."""
    names = []
    driveops.compat.install(only="vendored")
    yield lambda name: names.append(name) or importlib.import_module(name)
    for name in names:
        del sys.modules[name]


def _random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def test_geometric_kernel_attention_reads_the_nearest_pixel_of_the_map(load):
    extension, sizes, starts = load("GeometricKernelAttention"), [[3, 5], [2, 4]], [0, 15]
    value, weights = _random(3, 23, 2, 4), _random(3, 5, 2, 2, 3)
    pixels = torch.randint(-2, 7, (3, 5, 2, 2, 3, 2))
    expected = torch.zeros(3, 5, 2, 4, dtype=torch.float64)
    for index in itertools.product(*map(range, weights.shape)):
        (batch, query, head, level, _), (x, y) = index, pixels[index].tolist()
        height, width = sizes[level]
        row = starts[level] + min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)
        expected[batch, query, head] += weights[index] * value[batch, row, head]
    inputs, grad = (value, torch.tensor(sizes), torch.tensor(starts), pixels, weights), _random(3, 5, 8)
    assert_close(extension.geometric_kernel_attn_cuda_forward(*inputs, 2), expected.flatten(2))
    gradients = torch.autograd.grad(expected.flatten(2), (value, weights), grad)
    assert_close(extension.geometric_kernel_attn_cuda_backward(*inputs, grad, 2), gradients)
