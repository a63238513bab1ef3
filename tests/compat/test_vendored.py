"""Each extension, imported from its repository's path and called as that repository's wrapper calls it."""

import importlib
import itertools
import sys

import pytest
import torch
from torch.testing import assert_close

import driveops.compat
from driveops import reference

AGGREGATION = "projects.mmdet3d_plugin.ops.deformable_aggregation_ext"
BEV_POOL = "projects.BEVFusion.bevfusion.ops.bev_pool.bev_pool_ext"
VOXEL_LAYER = "projects.BEVFusion.bevfusion.ops.voxel.voxel_layer"
BEV_POOL_V2 = "mmdet3d.ops.bev_pool_v2.bev_pool_v2_ext"
POOLING_TRAIN = "bevdepth.ops.voxel_pooling_train.voxel_pooling_train_ext"
POOLING_INFERENCE = "bevdepth.ops.voxel_pooling_inference.voxel_pooling_inference_ext"
MSMV = "models.csrc._msmv_sampling_cuda"
VOXEL_GRID = [0.5, 1.0, 2.0], [0, -2, -1, 4, 3, 3]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives what a wrapper beside the extension gets from `from . import`. Real packages are set aside."""
    roots = "projects", "bevfusion", "mmdet3d", "bevdepth", "models", "mmcv"

    def forget():
        names = [name for name in sys.modules if name.partition(".")[0] in roots]
        return {name: sys.modules.pop(name) for name in names}

    def load(name):
        *packages, extension = name.split(".")
        for depth in range(1, len(packages) + 1):
            folder = tmp_path.joinpath(*packages[:depth])
            folder.mkdir(exist_ok=True)
            (folder / "__init__.py").touch()
        (folder / "wrapper.py").write_text(f"from . import {extension} as extension\n")
        importlib.invalidate_caches()
        return importlib.import_module(".".join([*packages, "wrapper"])).extension

    (tmp_path / "mmcv.py").write_text("__version__ = '1.7.1'\n")  # which any mmdet3d has beside it
    driveops.compat.install()
    monkeypatch.syspath_prepend(tmp_path)
    real = forget()
    yield load
    forget()
    sys.modules.update(real)


def _random(*shape):
    return torch.rand(shape, dtype=torch.float64, requires_grad=True)


def _as_passed(*tensors):
    """The wrappers cast to float32 and int32."""
    return [tensor.detach().float() if tensor.is_floating_point() else tensor.int() for tensor in tensors]


def _assert_matches(actual, expected):
    assert_close(list(actual), _as_passed(*expected), rtol=1e-4, atol=1e-5)


def _intervals(ranks):
    """Lengths and starts of the runs."""
    lengths = ranks.unique_consecutive(return_counts=True)[1]
    return _as_passed(lengths, lengths.cumsum(0) - lengths)


def _cells_around(voxel_num, *shape):
    """Some lie past each face of the grid."""
    return torch.stack([torch.randint(-1, size + 1, shape) for size in voxel_num.tolist()], dim=-1).int()


def _pool_pillars(geom_xyz, features, voxel_num):
    width, height, layers = voxel_num.tolist()
    grid = features.new_zeros(len(features), height, width, features.shape[2])
    places = torch.full_like(geom_xyz, -1)
    for batch, point in itertools.product(*map(range, features.shape[:2])):
        x, y, z = geom_xyz[batch, point].tolist()
        if 0 <= x < width and 0 <= y < height and 0 <= z < layers:
            grid[batch, y, x] += features[batch, point]
            places[batch, point] = torch.tensor([batch, y, x])
    return grid, places


def _cloud():
    return torch.rand(300, 4) * 6 - torch.tensor([1, 2.5, 2, 0])


@pytest.mark.parametrize("name", ["models.voxel.voxel_layer", "models.my_bev_pool_v2_ext"])
def test_leaves_other_modules_alone(load, name):
    with pytest.raises(ImportError, match=name.rpartition(".")[2]):
        load(name)


def test_a_project_may_be_on_the_path_itself(load):
    assert load("bevfusion.ops.voxel.voxel_layer").hard_voxelize is load(VOXEL_LAYER).hard_voxelize


def test_deformable_aggregation(load, aggregation_inputs):
    extension, inputs = load(AGGREGATION), _as_passed(*aggregation_inputs)
    expected = reference.deformable_aggregation(*aggregation_inputs)
    _assert_matches([extension.deformable_aggregation_forward(*inputs)], [expected])

    upstream, leaves = torch.randn_like(expected), [aggregation_inputs[place] for place in (0, 3, 4)]
    gradients = [torch.zeros(leaf.shape) for leaf in leaves]
    extension.deformable_aggregation_backward(*inputs, upstream.float(), *gradients)
    _assert_matches(gradients, torch.autograd.grad(expected, leaves, upstream))


@pytest.mark.parametrize("name", [BEV_POOL, "mmdet3d.ops.bev_pool.bev_pool_ext"])
def test_bev_pool(load, name, pool_inputs):
    extension, (feats, coords) = load(name), pool_inputs
    ranks, order = (coords * torch.tensor([30, 6, 2, 1])).sum(dim=1).sort()
    coords = coords[order]
    h, w, d, b = coords.unbind(dim=1)
    expected = feats.new_zeros(2, 3, 4, 5, 6).index_put((b, d, h, w), feats, accumulate=True)
    arguments = coords.int(), *_intervals(ranks), 2, *torch.tensor([3, 4, 5])
    _assert_matches([extension.bev_pool_forward(*_as_passed(feats), *arguments)], [expected])

    upstream = torch.randn_like(expected)
    gradient = extension.bev_pool_backward(upstream.float(), *arguments)
    _assert_matches([gradient], torch.autograd.grad(expected, feats, upstream))


@pytest.mark.parametrize("backward", ["bev_pool_v2_backward", "bev_pool_v2_backward_opt"])
def test_bev_pool_v2(load, backward):
    extension, depth, feat = load(BEV_POOL_V2), _random(2, 2, 4, 3, 5), _random(2, 2, 3, 5, 6)
    ranks_depth = torch.randperm(depth.numel())[:150]
    ranks_feat, ranks_bev = ranks_depth // 60 * 15 + ranks_depth % 15, torch.randint(120, (150,)).sort()[0]
    terms = depth.flatten()[ranks_depth, None] * feat.view(-1, 6)[ranks_feat]
    expected = feat.new_zeros(120, 6).index_add(0, ranks_bev, terms).view(2, 3, 4, 5, 6)
    inputs, ranks = _as_passed(depth, feat), torch.stack([ranks_depth, ranks_feat, ranks_bev]).int()
    out = torch.zeros(expected.shape)
    extension.bev_pool_v2_forward(*inputs, out, *ranks, *_intervals(ranks_bev))
    _assert_matches([out], [expected])

    upstream, ranks = torch.randn_like(expected), ranks[:, ranks_feat.argsort()]
    gradients = [torch.zeros_like(tensor) for tensor in inputs]
    getattr(extension, backward)(upstream.float(), *gradients, *inputs, *ranks, *_intervals(ranks[1]))
    _assert_matches(gradients, torch.autograd.grad(expected, (depth, feat), upstream))


def test_voxel_pooling_train(load):
    voxel_num = torch.tensor([5, 3, 2])
    geom_xyz, features = _cells_around(voxel_num, 2, 100), torch.rand(2, 100, 6)
    out, pos_memo = torch.zeros(2, 3, 5, 6), torch.full_like(geom_xyz, -1)
    forward = load(POOLING_TRAIN).voxel_pooling_train_forward_wrapper
    forward(2, 100, 6, *voxel_num, geom_xyz, features, out, pos_memo)
    _assert_matches([out, pos_memo], _pool_pillars(geom_xyz, features.double(), voxel_num))

    with pytest.raises(ValueError, match=r"output_features must be \[2, 3, 5, 6\], got \[2, 5, 3, 6\]"):
        forward(2, 100, 6, *voxel_num, geom_xyz, features, out.transpose(1, 2), pos_memo)


def test_voxel_pooling_inference(load):
    voxel_num = torch.tensor([5, 3, 2])
    geom_xyz = _cells_around(voxel_num, 2, 3, 4, 2, 5)
    depth, context, out = torch.rand(6, 4, 2, 5), torch.rand(6, 7, 2, 5), torch.zeros(2, 3, 5, 7)
    forward = load(POOLING_INFERENCE).voxel_pooling_inference_forward_wrapper
    forward(2, 3, 4, 2, 5, 7, *voxel_num, geom_xyz, depth, context, out)
    features = torch.einsum("ndhw,nchw->ndhwc", depth.double(), context.double()).reshape(2, -1, 7)
    _assert_matches([out], _pool_pillars(geom_xyz.view(2, -1, 3), features, voxel_num)[:1])


@pytest.mark.parametrize("levels", ["2345", "23456"])
def test_msmv_sampling(load, levels):
    extension = load(MSMV)
    maps = [_random(2, 3, 7 - level, 9 - level, 6) for level in range(len(levels))]
    locations = torch.cat([_random(2, 5, 4, 2) * 1.4 - 0.2, torch.randint(3, (2, 5, 4, 1)) / 2], dim=-1)
    inputs = *maps, locations, _random(2, 5, 4, len(levels))
    expected = reference.multi_view_sample(maps, *inputs[-2:])
    samples = getattr(extension, f"_ms_deform_attn_cuda_c{levels}_forward")(*_as_passed(*inputs))
    _assert_matches([samples], [expected])
    assert samples.is_contiguous()

    upstream = torch.randn(expected.shape, dtype=torch.float64)
    gradients = getattr(extension, f"_ms_deform_attn_cuda_c{levels}_backward")(*_as_passed(upstream, *inputs))
    _assert_matches(gradients, torch.autograd.grad(expected, inputs, upstream))


def test_voxel_layer_gives_x_first(load):
    points, coors = torch.tensor([[3.2, 0.5, 1.5], [3.2, 0.5, 3.0]]), torch.zeros(2, 3, dtype=torch.int32)
    load(VOXEL_LAYER).dynamic_voxelize(points, coors, *VOXEL_GRID, 3)
    assert coors.tolist() == [[6, 2, 1], [-1, -1, -1]]


@pytest.mark.parametrize(("num_points", "max_voxels"), [(300, 20), (300, 100), (0, 20)])
def test_hard_voxelize(load, num_points, max_voxels):
    points = _cloud()[:num_points]
    outputs = torch.zeros(max_voxels, 2, 4), torch.zeros(max_voxels, 3).int(), torch.zeros(max_voxels).int()
    count = load(VOXEL_LAYER).hard_voxelize(points, *outputs, *VOXEL_GRID, 2, max_voxels, 3, True)
    voxels, coords, sizes = reference.voxelize(points, *VOXEL_GRID, 2, max_voxels=max_voxels)
    assert count == len(voxels)
    _assert_matches([output[:count] for output in outputs], [voxels, coords[:, [3, 2, 1]], sizes])


@pytest.mark.parametrize(("mode", "reduce"), [("max", torch.amax), ("mean", torch.mean), ("sum", torch.sum)])
def test_dynamic_point_to_voxel(load, mode, reduce):
    extension, feats, coors = load(VOXEL_LAYER), _random(300, 5), torch.zeros(300, 3, dtype=torch.int32)
    extension.dynamic_voxelize(_cloud(), coors, *VOXEL_GRID, 3)
    cells = coors[coors[:, 0] >= 0].unique(dim=0)
    expected = torch.stack([reduce(feats[(coors == cell).all(dim=1)], dim=0) for cell in cells])
    (rows,) = _as_passed(feats)
    reduced, voxel_coors, *membership = extension.dynamic_point_to_voxel_forward(rows, coors, mode)
    _assert_matches([reduced, voxel_coors], [expected, cells])

    upstream, gradient = torch.randn_like(expected), torch.zeros_like(rows)
    extension.dynamic_point_to_voxel_backward(gradient, upstream.float(), rows, reduced, *membership, mode)
    _assert_matches([gradient], torch.autograd.grad(expected, feats, upstream))
