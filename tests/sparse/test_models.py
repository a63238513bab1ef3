"""Layers together: shared rules, the container, errors and compilation."""

import copy
import io
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from harness import assert_identical
from torch import nn

from driveops import reference, sparse
from driveops.cli.precision import matmul_precision
from driveops.sparse import (
    SparseConv3d,
    SparseConvTensor,
    SparseSequential,
    SubMConv3d,
)
from driveops_testing.families.sparse import draw_sites

pytestmark = pytest.mark.cpu
SHAPE = [6, 7, 8]


def voxels(count=40, channels=2):
    return SparseConvTensor(torch.randn(count, channels), draw_sites(count, 2, *SHAPE).int(), SHAPE, 2)


def rebuilt(tensor):
    return SparseConvTensor(tensor.features, tensor.indices.clone(), tensor.spatial_shape, tensor.batch_size)


def unet():
    return SparseSequential(
        SubMConv3d(2, 4, 3, bias=False),
        nn.BatchNorm1d(4),
        nn.ReLU(),
        SubMConv3d(4, 4, 3),
        SparseConv3d(4, 5, 3, 2, 1, indice_key="down"),
        SparseSequential(SubMConv3d(5, 5, 3), nn.BatchNorm1d(5), SubMConv3d(5, 5, 3)),
        sparse.SparseInverseConv3d(5, 4, 3, "down"),
        SubMConv3d(4, 4, 3),
        sparse.SparseMaxPool3d(2),
    )


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_layers_on_the_same_sites_share_their_rules(builds, mode):
    with mode():
        unet()(voxels()).dense()
    assert builds == ["submanifold_rules", "strided_rules"] * 2


def test_one_key_for_two_kernels_does_not_share_them():
    first, second = (SubMConv3d(2, 2, kernel, indice_key="same") for kernel in ((1, 3, 3), (3, 1, 3)))
    middle = first(voxels())
    assert_identical(second(middle).features, second(rebuilt(middle)).features)


def write_into_indices(tensor):
    tensor.indices[:] = tensor.indices.flip(0)


def assign_indices(tensor):
    tensor.indices = tensor.indices.flip(0)


def grow_the_grid(tensor):
    tensor.spatial_shape[2] += 4
    tensor.batch_size += 1


@pytest.mark.parametrize("change", [write_into_indices, assign_indices, grow_the_grid])
@pytest.mark.parametrize("mode", ["eager", "inference", "compiled"])
def test_changed_sites_get_new_rules(change, mode):
    down, layer = SparseConv3d(2, 2, 2), SubMConv3d(2, 2, 3)

    def run(features, coords, forget=lambda tensor: tensor):
        input = SparseConvTensor(features, coords, SHAPE, 2)
        input = layer(down(input))
        change(input)
        return layer(forget(input)).dense()

    torch.compiler.reset()
    function = torch.compile(run, fullgraph=True, backend="aot_eager") if mode == "compiled" else run
    with torch.inference_mode(mode == "inference"), torch.no_grad():
        input = voxels()
        assert_identical(function(input.features, input.indices), run(input.features, input.indices, rebuilt))


def test_writing_into_an_outputs_indices_does_not_reach_the_next_output():
    layer, input = SparseConv3d(2, 2, 2, 2), voxels()
    expected = layer(input).indices.clone()
    layer(input).indices.mul_(2)
    assert_identical(layer(input).indices, expected)


def test_branches_share_their_rules_but_not_their_indices(builds):
    input = voxels()
    first, second = SparseConv3d(2, 2, 3, 2, 1)(input), sparse.SparseMaxPool3d(3, 2, 1)(input)
    expected = second.indices.clone()
    first.indices[:, 1:] *= 2
    assert_identical(second.indices, expected)
    assert builds == ["strided_rules"]


@pytest.mark.parametrize("route", ["numpy", "compiled", "copied", "inference"])
def test_a_write_through_the_callers_own_tensor_is_seen(route):
    layer, coords = SubMConv3d(2, 2, 3), voxels().indices
    torch.compiler.reset()
    run = torch.compile(layer, fullgraph=True, backend="eager") if route == "compiled" else layer
    with torch.inference_mode(route == "inference"):
        input = SparseConvTensor(torch.randn(40, 2), coords, SHAPE, 2)
        run(input).dense()
        coords.numpy()[:] = coords.flip(0).numpy()
        input = copy.deepcopy(input) if route == "copied" else input
        assert_identical(run(input).dense(), layer(rebuilt(input)).dense())


def test_a_pickle_leaves_the_rules_out():
    input = voxels()
    before = len(pickle.dumps(input))
    unet()(input)
    assert len(pickle.dumps(input)) < 2 * before


def test_a_tensor_that_was_used_for_inference_can_then_be_trained_on():
    model, input = unet().eval(), voxels()
    with torch.inference_mode():
        expected = model(input).features
    output = model(input).features
    output.sum().backward()
    assert_identical(output, expected)


def test_the_container_leaves_its_input_alone_and_takes_every_spelling():
    input, layers = voxels(), (nn.Tanh(), SubMConv3d(2, 3, 3))
    before = input.features
    expected = layers[1](input.replace_feature(before.tanh())).features
    grown = SparseSequential()
    grown.add(layers[0])
    grown.add(layers[1], "conv")
    for model in (
        SparseSequential(OrderedDict(a=layers[0], conv=layers[1])),
        SparseSequential(layers[0], conv=layers[1]),
        grown[:],
    ):
        assert_identical(model(input).features, expected)
        assert list(model.state_dict()) == ["conv.weight", "conv.bias"]
    assert input.features is before
    assert_identical((grown[:1] + grown[1:])(input).features, expected)
    assert_identical((2 * grown[:1])(input).features, before.tanh().tanh())
    assert_identical(grown[:1](before), before.tanh())


def test_sizes_may_come_from_numpy_or_tensors():
    input = voxels()
    other = SparseConvTensor(input.features, input.indices, np.array(SHAPE), input.indices[:, 0].max() + 1)
    layer = SparseConv3d(2, 2, np.array([3, 1, 2]), np.int64(2), [1, 0, 1])
    assert_identical(layer(other).dense(), layer(input).dense())


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = unet().eval()

    def forward(self, features, coords):
        return self.encoder(SparseConvTensor(features, coords, SHAPE, 2)).dense()


@pytest.mark.slow
def test_a_model_compiles_whole_and_exports():
    torch.compiler.reset()
    model = Detector()
    example, other = ((input.features, input.indices) for input in (voxels(30), voxels(50)))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    program = torch.export.export(model, example, dynamic_shapes=[{0: torch.export.Dim.AUTO}] * 2)
    assert sum("submanifold_rules" in str(node.target) for node in program.graph.nodes) == 2
    saved = io.BytesIO()
    torch.export.save(program, saved)
    compiled(*example)
    expected = model(*other)
    assert_identical(torch.export.load(io.BytesIO(saved.getvalue())).module()(*other), expected)
    actual = compiled(*other)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(grid.sum(), [*model.parameters()]) for grid in (actual, expected))
    )


def test_a_compiled_layer_follows_the_tf32_setting():
    flags = []

    def compiler(graph, inputs):
        flags.extend(node.args[6] for node in graph.graph.nodes if "sparse_conv" in str(node.target))
        return graph

    torch.compiler.reset()
    compiled, input = torch.compile(SubMConv3d(2, 2, 3), fullgraph=True, backend=compiler), voxels()
    for precision in "ieee", "tf32":
        with matmul_precision(precision):
            compiled(input)
    assert flags == [False, True]


def test_a_program_with_the_arguments_of_the_first_schemas_loads_and_trains():
    class Stored(nn.Module):
        def forward(self, features, coords, weight):
            ops, ones = torch.ops.driveops, [1, 1, 1]
            features = ops.sparse_conv(
                features, ops.submanifold_rules(coords, SHAPE, 2, [3] * 3, ones), weight, None, True
            )
            _, rules = ops.strided_rules(coords, SHAPE, 2, [3] * 3, [2] * 3, ones, ones)
            return ops.sparse_conv(features, rules, weight, None, False)

    input, weight, saved = voxels(), torch.randn(2, 27, 2, requires_grad=True), io.BytesIO()
    torch.export.save(torch.export.export(Stored(), (input.features, input.indices, weight)), saved)
    actual = torch.export.load(io.BytesIO(saved.getvalue())).module()(input.features, input.indices, weight)
    expected, grid = input.features, (input.indices, SHAPE, 2, 3)
    for rules in reference.submanifold_rules(*grid), reference.strided_rules(*grid, 2, 1)[1]:
        expected = reference.sparse_conv(expected, rules, weight)
    results = ((rows, torch.autograd.grad(rows.sum(), weight)) for rows in (actual, expected))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: SubMConv3d(2, 2, 3, stride=2), "SubMConv3d: stride must be 1, got 2"),
        (lambda x: SubMConv3d(2, 2, 3, capacity=9), "SubMConv3d: capacity must be None, since"),
        (lambda x: SparseConv3d(2, 2, 3, capacity=0), "capacity must be at least 1, got 0"),
        (lambda x: SparseConv3d(2, 2, 3, groups=2), "groups must be 1, got 2"),
        (
            lambda x: SparseConv3d(2, 2, (3, 3)),
            r"kernel_size must be 3 integers, each at least 1, got \[3, 3\]",
        ),
        (lambda x: SparseConv3d(2, 2, 3, 1.5), "stride must be of integers, got 1.5"),
        (lambda x: SparseConv3d(3, 2, 3)(x), r"SparseConv3d: features must be \[N, 3\], got \[40, 2\]"),
        (
            lambda x: SparseConv3d(2, 2, 3)(x.features),
            "input must be a SparseConvTensor of driveops, got .+torch.Tensor",
        ),
        (lambda x: sparse.SubMConv2d(2, 2, 3)(x), "spatial_shape must be 2 integers"),
        (lambda x: SubMConv3d(2, 2, 3)(x.replace_feature(x.features[1:])), r"features must be \[N=40, C\]"),
        (lambda x: SparseConvTensor(x.features, x.indices[:, 1:], SHAPE, 2), r"indices must be \[N, 4\]"),
        (lambda x: SparseConvTensor(x.features, x.indices, SHAPE, 1).dense(), "within batch_size 1"),
        (lambda x: SparseConvTensor(x.features, x.indices * 0, SHAPE, 2).dense(), "coords must be distinct"),
        (lambda x: x.replace_feature(x.features.long()).dense(), r"in floating point, got .+ of torch.int64"),
        (lambda x: SparseSequential(nn.ReLU(), **{"0": nn.ReLU()}), "name must be new, got '0'"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(voxels())


@pytest.mark.parametrize("change", [write_into_indices, assign_indices])
def test_an_inverse_layer_refuses_what_it_cannot_undo(change):
    coarse = SparseConv3d(2, 2, (3, 1, 1), 2, indice_key="down")(voxels())
    with pytest.raises(ValueError, match=r"indice_key must be .+ one of \['down'\], got 'up'"):
        sparse.SparseInverseConv3d(2, 2, (3, 1, 1), "up")(coarse)
    with pytest.raises(ValueError, match=r"kernel_size must be \(3, 1, 1\) as in 'down', got \(1, 1, 3\)"):
        sparse.SparseInverseConv3d(2, 2, (1, 1, 3), "down")(coarse)
    change(coarse)
    with pytest.raises(ValueError, match="input must be on the sites that 'down' gave"):
        sparse.SparseInverseConv3d(2, 2, (3, 1, 1), "down")(coarse)
