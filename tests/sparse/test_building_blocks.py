"""The public parts from which adapters build sparse layers."""

import dataclasses

import pytest
import torch
from harness import assert_identical
from torch.testing import assert_close
from torch.utils import _pytree as pytree

from driveops import reference, sparse, submanifold_rules
from driveops_testing.families.sparse import draw_sites

SHAPE = [5, 6, 7]


@pytest.fixture
def x(device):
    features, coords = torch.randn(80, 3, dtype=torch.float64), draw_sites(80, 2, *SHAPE).int()
    return sparse.SparseConvTensor(features.to(device), coords.to(device), SHAPE, 2)


def layer_class(**attributes):
    return type("Layer", (sparse.SparseConvolution,), {"ndim": 3, "weight_layout": "KCO"} | attributes)


@pytest.mark.parametrize("layout", ["OKC", "KCO"])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_rulebook_has_the_values_and_gradients_of_the_reference(x, layout, mirrored):
    table = submanifold_rules(x.indices, SHAPE, 2, (3, 1, 3))
    native, bias, upstream = (torch.randn(size).to(x.features) for size in ((4, 3, 1, 3, 3), 4, (80, 4)))
    weight = native if layout == "OKC" else native.movedim(0, -1).contiguous()
    inputs = [each.clone().requires_grad_() for each in (x.features, weight, bias)]
    flat = (inputs[1] if layout == "OKC" else inputs[1].movedim(-1, 0)).flatten(1, -2)
    expected = reference.sparse_conv(inputs[0], table, flat, inputs[2])
    gradients = torch.autograd.grad(expected, inputs, upstream)

    for rules in sparse.Rulebook(table, mirrored), sparse.Rulebook(table, mirrored).group():
        output = rules.conv(*inputs, layout)
        assert_close(output, expected)
        assert_close(torch.autograd.grad(output, inputs, upstream), gradients)
        assert_close(rules.conv_backward(upstream, x.features, weight, bias, layout), gradients)
        masked = rules.conv_backward(
            upstream, x.features, weight, None, layout, output_mask=(False, True, True)
        )
        assert_close(masked, (None, gradients[1], None))


def test_an_unknown_weight_layout_is_refused(x):
    rules, weight = sparse.Rulebook(submanifold_rules(x.indices, SHAPE, 2, 1)), x.features.new_ones(3, 1, 3)
    message = r"weight_layout must be one of \('OKC', 'KCO'\), got 'OCK'"
    with pytest.raises(ValueError, match=f"Rulebook.conv: {message}"):
        rules.conv(x.features, weight, weight_layout="OCK")
    with pytest.raises(ValueError, match=f"Rulebook.conv_backward: {message}"):
        rules.conv_backward(x.features, x.features, weight, weight_layout="OCK")
    with pytest.raises(ValueError, match=f"Layer: {message}"):
        layer_class(weight_layout="OCK")(3, 3, 1)


def test_subclasses_equal_the_layers_after_converting_their_weights(x):
    native = sparse.SparseSequential(
        sparse.SubMConv3d(3, 4, 3),
        sparse.SparseConv3d(4, 5, 3, 2, indice_key="down"),
        sparse.SparseInverseConv3d(5, 6, 3, "down"),
    ).to(x.features)
    own = sparse.SparseSequential(
        layer_class(subm=True)(3, 4, 3),
        layer_class()(4, 5, 3, 2, indice_key="down"),
        layer_class(inverse=True)(5, 6, 3, indice_key="down"),
    ).to(x.features)
    own.load_state_dict(sparse.convert_weights(own, native.state_dict(), layout="spconv2"))
    assert own[1].weight.shape == (3, 3, 3, 4, 5)
    assert own[1].window() == sparse.Window((3,) * 3, (2,) * 3, (0,) * 3, (1,) * 3)
    assert_close(own(x).dense(), native(x).dense())


def test_indice_dict_describes_its_layers_and_may_be_handed_over(x):
    same, down = sparse.SubMConv3d(3, 3, (1, 3, 3)), sparse.SparseConv3d(3, 3, 2, 2, indice_key="down")
    y = same.to(x.features)(x)
    same.store_submanifold(y, "same")
    y = down.to(x.features)(y)
    described = {key: (step.kernel_size, step.keeps_sites()) for key, step in y.indice_dict.items()}
    assert (x.indice_dict, described) == ({}, {"same": ((1, 3, 3), True), "down": ((2, 2, 2), False)})
    other = sparse.SparseConvTensor(y.features, y.indices.clone(), y.spatial_shape, 2)
    other.indice_dict = y.indice_dict
    up = sparse.SparseInverseConv3d(3, 3, 2, "down").to(x.features)
    assert_identical(up(other).dense(), up(y).dense())


def test_a_misused_base_class_says_what_is_missing(x):
    with pytest.raises(ValueError, match=r"^SparseConvolution: ndim must be set by a subclass"):
        sparse.SparseConvolution(2, 2, 3)
    with pytest.raises(ValueError, match=r"^SparseConv3d: subm must be true for store_submanifold"):
        sparse.SparseConv3d(3, 3, 2, 2).store_submanifold(x, "key")


def test_a_subclass_keeps_its_caches_only_with_its_indices(x):
    class Tagged(sparse.SparseConvTensor):
        @staticmethod
        def new_caches():
            return {"tags": []}

    tensor = Tagged(x.features, x.indices, SHAPE, 2)
    tensor.tags = ["built"]
    assert pytree.tree_map(lambda leaf: leaf, tensor).tags == ["built"]
    assert pytree.tree_map(torch.clone, tensor).tags == []


def test_another_librarys_tensor_can_be_registered(x):
    class Voxels:
        def __init__(self, features, indices):
            self.features, self.indices, self.pairs, self.scratch = (
                features,
                indices,
                {"key": 1},
                torch.ones(1),
            )

    fields = "features", "indices"
    sparse.register_tensor_class(
        Voxels,
        fields=fields,
        read=lambda voxels: {name: getattr(voxels, name) for name in fields},
        caches=lambda: {"pairs": {}},
        hidden=("scratch",),
    )
    voxels = Voxels(x.features, x.indices)
    voxels.labels = torch.arange(80)
    assert_identical(pytree.tree_leaves(voxels), [x.features, x.indices, voxels.labels])
    assert (pytree.tree_map(lambda leaf: leaf, voxels).pairs, pytree.tree_map(torch.clone, voxels).pairs) == (
        {"key": 1},
        {},
    )
    assert dataclasses.replace(voxels, features=None).labels is voxels.labels


def test_an_indices_cache_follows_identity_and_writes(x):
    cache, indices = sparse.IndicesCache(), x.indices
    cache.lookup(indices)["key"] = "value"
    assert (cache.lookup(indices), cache.lookup(indices.clone())) == ({"key": "value"}, {})
    assert torch.compile(cache.lookup, backend="eager", fullgraph=True)(indices) == {}
    assert cache.lookup(indices.copy_(indices.flip(0))) == {}


@pytest.mark.cpu
def test_the_cpu_notices_a_write_without_a_version(x):
    cache = sparse.IndicesCache()
    cache.lookup(x.indices)["key"] = "value"
    x.indices.data.copy_(x.indices.flip(0))
    assert cache.lookup(x.indices) == {}


@pytest.mark.cuda
def test_a_gpu_poisons_what_such_a_write_made_stale(x):
    cache, weight = sparse.IndicesCache(), x.features.new_ones(3, 27, 3)
    rules, values = sparse.Rulebook(submanifold_rules(x.indices, SHAPE, 2, 3)).group(), x.features.clone()
    cache.lookup(x.indices)["rules"] = rules
    for is_stale in False, True:
        assert cache.lookup(x.indices) == {"rules": rules}
        cache.poison_if_stale(x.indices, rules, values)
        assert (rules.conv(x.features, weight).isnan() == is_stale).all()
        assert (values.isnan() == is_stale).all()
        x.indices.data.copy_(x.indices.flip(0))
