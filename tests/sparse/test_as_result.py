"""A sparse tensor as an argument and a result in torch's machinery. sparse_ranks.py has DDP and FSDP."""

import dataclasses
import io

import pytest
import torch
from harness import assert_identical
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

from driveops import sparse
from driveops.compat._mx_driving import sparse as mx
from driveops_testing.families.sparse import draw_sites

pytestmark = pytest.mark.cpu
SHAPE = [6, 7, 8]
KINDS = pytest.mark.parametrize("kind", [sparse.SparseConvTensor, mx.SparseConvTensor], ids=["native", "mx"])


def voxels(kind=sparse.SparseConvTensor, count=40):
    return kind(torch.randn(count, 2), draw_sites(count, 2, *SHAPE).int(), SHAPE, 2)


def encoder(**options):
    return sparse.SparseSequential(
        sparse.SubMConv3d(2, 3, 1),
        nn.Tanh(),
        sparse.SparseConv3d(3, 2, 3, 2, 1, indice_key="down", **options),
    )


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    assert_identical((actual.features, actual.indices), (expected.features, expected.indices))
    assert_identical(actual.dense(), expected.dense())
    assert actual.padded == expected.padded


def stored(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


class FromTensors(nn.Module):
    def __init__(self, kind, layers):
        super().__init__()
        self.kind, self.layers = kind, layers

    def forward(self, features, indices, images):
        return {"encoded": self.layers(self.kind(features, indices, SHAPE, images.shape[0]))}


@KINDS
@pytest.mark.parametrize("strict", [False, True])
def test_an_export_returns_one_for_any_batch(kind, strict):
    model, example, other = FromTensors(kind, encoder()), voxels(kind), voxels(kind, 55)
    arguments = example.features, example.indices, torch.ones(2)
    program = torch.export.export(
        model, arguments, dynamic_shapes=[{0: torch.export.Dim.AUTO}] * 3, strict=strict
    )
    arguments = other.features, other.indices, torch.ones(3)
    assert_same(stored(program)(*arguments)["encoded"], model(*arguments)["encoded"])


@KINDS
def test_an_export_takes_one(kind):
    model, example, other = encoder(capacity=200), voxels(kind), voxels(kind)
    model(example)  # whose rules the graph must not keep
    program = torch.export.export(model, (example,))
    program.example_inputs = None  # torch 2.10's warning about their pickle fails under pytest
    for module in program.module(), stored(program):
        assert_same(module(other), model(other))
        assert not module(other).has_overflowed()


def by_pytree(tensor, change):
    return pytree.tree_map(lambda leaf: change(leaf) if leaf.is_floating_point() else leaf, tensor)


def by_dataclass(tensor, change):
    return dataclasses.replace(tensor, features=change(tensor.features))


@KINDS
@pytest.mark.parametrize("rebuild", [by_pytree, by_dataclass])
def test_a_rebuilt_one_keeps_its_rules_and_keys(kind, rebuild, builds):
    down, same, up = encoder(), sparse.SubMConv3d(2, 2, 3), sparse.SparseInverseConv3d(2, 2, 3, "down")
    middle = same(down(voxels(kind)))
    expected = up(same(middle.replace_feature(middle.features * 2)))
    builds.clear()
    middle = rebuild(middle, lambda features: features * 2)
    actual = up(same(middle))
    assert not builds
    assert_same(actual, expected)


class Labelled(sparse.SparseConvTensor):
    def __init__(self, tensor, label):
        super().__init__(tensor.features, tensor.indices, tensor.spatial_shape, tensor.batch_size)
        self.label = label


def by_cloning(tensor, change):
    return by_pytree(pytree.tree_map(torch.clone, tensor), change)


@pytest.mark.parametrize("rebuild", [by_pytree, by_dataclass, by_cloning])
def test_a_subclass_and_a_users_attributes_go_along(rebuild):
    input = Labelled(voxels(), "car")
    input.rows = torch.arange(40)
    output = rebuild(input, torch.neg)
    assert (type(output), output.label, output.rows.tolist()) == (Labelled, "car", [*range(40)])
    assert_identical(output.dense(), -input.dense())


def test_other_indices_get_other_rules():
    layer, input = sparse.SubMConv3d(2, 2, 3), voxels()
    middle = layer(input)
    assert_identical(layer(pytree.tree_map(lambda leaf: leaf.flip(0), middle)).dense(), layer(middle).dense())


def test_an_overflow_outlives_a_copy_of_every_leaf():
    output = encoder(capacity=200)(voxels())
    output._sites.overflows[0].fill_(True)  # as on CUDA, where nothing raises
    assert pytree.tree_map(torch.clone, output).has_overflowed()
    assert dataclasses.replace(output, indices=output.indices.clone()).has_overflowed()


def test_checkpoints_and_transforms_pass_it_on():
    down, up, input = encoder(), sparse.SparseInverseConv3d(2, 2, 3, "down"), voxels()
    input.features.requires_grad_()
    expected = up(down(input)).features
    actual = checkpoint(up, checkpoint(down, input, use_reentrant=False), use_reentrant=False).features
    assert_identical(*(torch.autograd.grad(rows.sum(), input.features) for rows in (actual, expected)))
    _, output = torch.func.grad(
        lambda rows: ((y := down(input.replace_feature(rows))).features.sum(), y), has_aux=True
    )(input.features)
    assert_same(output, down(input))


def test_compiled_code_may_map_over_it():
    down, up, input = encoder(), sparse.SparseInverseConv3d(2, 2, 3, "down"), voxels()

    def run(input):
        return up(by_pytree(down(input), torch.relu))

    torch.compiler.reset()
    assert_same(torch.compile(run, fullgraph=True, backend="eager")(input), run(input))
