"""The stand-in for spconv against dense layers and loops. tests/sparse compares it with the real one."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from driveops import sparse
from driveops_testing.workloads.stand_in import spconv_stand_in

spconv = spconv_stand_in()
SHAPE = [5, 6, 4]


def mixed(count=150):
    """Rows in a small grid, so that many share a site."""
    indices = torch.stack([torch.randint(size, (count,)) for size in (2, *SHAPE)], dim=1).int()
    features = torch.randn(count, 3, dtype=torch.float64, requires_grad=True)
    return spconv.SparseConvTensor(features, indices, np.array(SHAPE), np.int64(2))


def grid_of_first_rows(x):
    grid = x.features.new_zeros(2, *SHAPE, x.features.shape[1])
    for site, row in reversed(list(zip(x.indices.tolist(), x.features, strict=True))):
        grid[tuple(site)] = row
    return grid.movedim(-1, 1)


def rows_at(grid, indices):
    return grid.movedim(1, -1)[indices.long().unbind(1)]


def assert_same_with_gradients(actual, expected, variables):
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, variables, upstream) for each in (actual, expected))
    )


@pytest.mark.parametrize("kernel_size", [3, (1, 3, 5)], ids=str)
def test_a_repeated_row_reads_itself_and_the_first_rows_around_it(kernel_size):
    x, layer = mixed(), spconv.SubMConv3d(3, 4, kernel_size, indice_key="key").double()
    centre = [size // 2 for size in layer.kernel_size]
    is_centre = torch.zeros(layer.kernel_size)
    is_centre[tuple(centre)] = 1
    weight = layer.weight.movedim(-1, 1)
    around = F.conv3d(grid_of_first_rows(x), weight * (1 - is_centre), layer.bias, padding=centre)
    expected = rows_at(around, x.indices) + x.features @ (weight * is_centre).sum(dim=(2, 3, 4)).T
    y = layer(x)
    assert torch.equal(y.indices, x.indices)
    assert y.find_indice_pair("key") is not None
    assert_same_with_gradients(y.features, expected, [x.features, *layer.parameters()])


def test_a_u_net_returns_to_every_repeated_row():
    x = mixed()
    down = spconv.SparseConv3d(3, 4, 2, 2, bias=False, indice_key="down").double()
    up = spconv.SparseInverseConv3d(4, 2, 2, "down", bias=False).double()
    coarse = F.conv3d(grid_of_first_rows(x), down.weight.movedim(-1, 1), stride=2)
    expected = F.conv_transpose3d(coarse, up.weight.movedim(-1, 0), stride=2, output_padding=(1, 0, 0))
    y = down(x)
    handed_over = spconv.SparseConvTensor(
        y.features, y.indices, y.spatial_shape, 2, indice_dict=y.indice_dict
    )
    assert torch.equal(up(handed_over).indices, x.indices)
    assert_same_with_gradients(
        up(y).features, rows_at(expected, x.indices), [x.features, down.weight, up.weight]
    )


def test_dense_and_pools_take_each_sites_first_row():
    x = mixed()
    grid = grid_of_first_rows(x)
    is_active = (grid[:, :1] != 0).double()
    torch.testing.assert_close(spconv.ToDense()(x), grid)
    torch.testing.assert_close(spconv.SparseMaxPool3d(2)(x).dense(), F.max_pool3d(grid, 2).clamp(min=0))
    means = (F.avg_pool3d(grid, 2) / F.avg_pool3d(is_active, 2)).nan_to_num()
    torch.testing.assert_close(spconv.SparseAvgPool3d(2)(x).dense(), means)
    torch.testing.assert_close(
        spconv.SparseGlobalAvgPool()(x), grid.sum(dim=(2, 3, 4)) / is_active.sum(dim=(2, 3, 4))
    )
    torch.testing.assert_close(spconv.SparseGlobalMaxPool()(x), grid.amax(dim=(2, 3, 4)))


def test_a_site_outside_the_grid_still_raises():
    x = mixed()
    x.indices[7, 2] = SHAPE[1]
    with pytest.raises(ValueError, match=r"indices must be within \[2, 5, 6, 4\]"):
        spconv.SubMConv3d(3, 4, 3).double()(x)


@pytest.mark.parametrize("kind", ["SubMConv3d", "SparseConv3d", "SparseConvTranspose3d"])
def test_a_pointwise_weight_is_read_as_spconv_reads_it(kind):
    x, layer = mixed(), getattr(spconv, kind)(3, 2, 1, bias=False).double()
    layer.load_state_dict({"weight": torch.arange(6.0).view(2, 1, 1, 1, 3)})
    expected = x.features @ torch.tensor([[0.0, 1], [2, 3], [4, 5]]).double()
    torch.testing.assert_close(layer(x).features, expected)
    assert list(layer.state_dict()) == ["weight"]


def test_checkpoints_go_to_and_from_the_native_layers():
    def build(library):
        return library.SparseSequential(
            library.SubMConv3d(3, 3, 1), library.SparseConv3d(3, 4, 3, 2)
        ).double()

    ours, native, x = build(spconv), build(sparse), mixed().split_repeats()[0]
    ours.load_state_dict(native.state_dict())
    torch.testing.assert_close(ours(x).dense(), native(x).dense())
    ours = build(spconv)
    native.load_state_dict(sparse.convert_weights(native, ours.state_dict(), layout="spconv2"))
    torch.testing.assert_close(ours(x).dense(), native(x).dense())


@pytest.mark.parametrize("channels", [3, 4])
def test_a_pointwise_weight_of_mmcv_is_converted_both_ways(channels):
    x, layer = mixed(), spconv.SubMConv3d(3, channels, 1, bias=False).double()
    saved = {"weight": torch.randn(1, 1, 1, 3, channels, dtype=torch.float64)}
    layer.load_state_dict(sparse.convert_weights(layer, saved, layout="mmcv"))
    torch.testing.assert_close(layer(x).features, x.features @ saved["weight"][0, 0, 0])
    torch.testing.assert_close(sparse.convert_weights(layer, layer.state_dict(), to="mmcv"), saved)


def test_a_subclass_initializes_spconvs_shape_and_keeps_its_own_parameters():
    class Scaled(spconv.SubMConv3d):
        def reset_parameters(self):
            self.shape, self.gain = self.weight.shape, torch.nn.Parameter(torch.ones(1))
            super().reset_parameters()

    layer = Scaled(3, 4, 1)
    assert (layer.shape, layer.gain.item()) == ((4, 1, 1, 1, 3), 1)


def test_a_module_initializes_its_other_bases():
    class Block(spconv.SparseModule, torch.nn.ReLU):
        pass

    assert Block().inplace is False


def test_a_wrapper_assigns_the_private_features_and_copies_the_other_attributes():
    x = mixed()
    y = spconv.SparseConvTensor(x.features, x.indices, SHAPE, 2, x.grid, x.voxel_num, x.indice_dict)
    y._features = 2 * x._features
    for name in "benchmark", "benchmark_record", "thrust_allocator", "_timer", "force_algo", "int8_scale":
        setattr(y, name, getattr(x, name))
    torch.testing.assert_close(y.dense(), 2 * grid_of_first_rows(x))


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool])
def test_labels_become_dense(dtype):
    x = spconv.SparseConvTensor(
        (torch.randint(2, (150, 1)) * (2**40 + 1)).to(dtype), mixed().indices, SHAPE, 2
    )
    torch.testing.assert_close(x.dense(), grid_of_first_rows(x))


@pytest.mark.parametrize("others", [lambda x: [], lambda x: [x], lambda x: [mixed(200), x]])
def test_sparse_add_sums_repeats_into_ascending_sites(others):
    tensors = [x := mixed(), *others(x)]
    indices, features = (
        torch.cat([getattr(each, name) for each in tensors]) for name in ("indices", "features")
    )
    distinct, sites = indices.unique(dim=0, return_inverse=True)
    total = spconv.sparse_add(*tensors)
    assert torch.equal(total.indices, distinct)
    expected = features.new_zeros(len(distinct), 3).index_add(0, sites, features)
    assert_same_with_gradients(total.features, expected, [x.features])


def test_an_inverse_layer_follows_a_sparse_add_that_adds_no_site():
    x = mixed()
    y, up = (
        spconv.SparseConv3d(3, 3, 2, 2, indice_key="k").double()(x),
        spconv.SparseInverseConv3d(3, 3, 2, "k"),
    )
    total = spconv.sparse_add(y.select_by_index(torch.tensor([3, 1])), y)
    assert torch.equal(up.double()(total).indices, x.indices)


def test_a_key_that_different_kernels_share_is_refused():
    layers = (spconv.SubMConv3d(3, 3, size, indice_key="key") for size in ((1, 3, 3), 1, (3, 1, 3)))
    with pytest.raises(ValueError, match=r"'key' is shared by kernels of \[1, 3, 3\] and \[3, 1, 3\]"):
        spconv.SparseSequential(*layers).double()(mixed())


def test_a_model_is_copied_and_pickled_and_takes_no_sites():
    model = spconv.SparseSequential(
        spconv.SubMConv3d(3, 4, 3), torch.nn.BatchNorm1d(4), spconv.SparseMaxPool3d(2), spconv.SparseReLU()
    ).double()
    x = mixed()
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(other(x).features, model(x).features)
    assert model(x.select_by_index(torch.zeros(150, dtype=torch.bool))).features.shape == (0, 4)


def test_autocast_narrows_every_kind_of_layer():
    x = mixed()
    x = x.replace_feature(x.features.float())
    with torch.autocast("cpu", torch.bfloat16):
        results = [spconv.SubMConv3d(3, 4, size)(x).features.dtype for size in (1, 3)]
    assert results == [torch.bfloat16] * 2


@pytest.mark.slow
def test_a_model_compiles_whole():
    model = spconv.SparseSequential(
        spconv.SubMConv3d(3, 4, 3, indice_key="first"),
        spconv.SparseConv3d(4, 4, 2, 2, indice_key="down"),
        spconv.SubMConv3d(4, 5, 1),
        spconv.SparseInverseConv3d(5, 2, 2, "down"),
        spconv.ToDense(),
    ).double()

    def run(features, indices):
        return model(spconv.SparseConvTensor(features, indices, SHAPE, 2))

    x = mixed().split_repeats()[0]
    inputs = x.features.detach(), x.indices
    torch.testing.assert_close(torch.compile(run, fullgraph=True, backend="aot_eager")(*inputs), run(*inputs))


def test_a_voxelizer_gives_z_y_x_and_each_points_voxel():
    points = torch.tensor(
        [[2.5, 0.5, 0.5, 1], [0.5, 1.5, 0.5, 2], [2.25, 0, 0, 3], [9, 9, 9, 4], [3.5, 0, 0, 5]]
    )
    voxelizer = spconv.PointToVoxel([1, 1, 1], np.array([0, 0, 0, 4, 2, 1]), 4, 2, 3)
    voxels, coords, counts, ids = voxelizer.generate_voxel_with_id(points, empty_mean=True)
    assert voxels[..., 3].tolist() == [[1, 3, 2], [2, 2, 2]]
    assert (coords.tolist(), counts.tolist(), ids.tolist()) == (
        [[0, 0, 2], [0, 1, 0]],
        [2, 1],
        [0, 1, 0, -1, -1],
    )
    assert spconv.gather_features_by_pc_voxel_id(counts, ids, 7).tolist() == [2, 1, 2, 7, 7]
    with pytest.raises(ValueError, match="PointToVoxel: points must"):
        voxelizer(points[:, :3])


@pytest.mark.parametrize("form", [np.float32, np.float64, np.asfortranarray])
def test_a_loaders_voxelizer_takes_any_array_after_a_pickle(form):
    voxelizer = pickle.loads(pickle.dumps(spconv.Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 2, 1], 3, 9, 1)))
    points = form([[2.5, 0.5, 0.5], [0.5, 1.5, 0.5]])[::-1]
    voxels, coords, counts = (each.numpy() for each in voxelizer.point_to_voxel(spconv.from_numpy(points)))
    assert (voxels.dtype, coords.dtype, counts.dtype) == (np.float32, np.int32, np.int32)
    assert (voxels[:, 0].tolist(), coords.tolist()) == (points.tolist(), [[0, 1, 0], [0, 0, 2]])
