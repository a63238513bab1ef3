"""mmcv's voxelization and dynamic scatter, through its own wrappers, against loops."""

import importlib
import math
import sys

import pytest
import torch

pytestmark = pytest.mark.models

SIZE, RANGE, GRID = [0.5, 1.0, 2.0], [-1.0, 0.0, -2.0, 2.0, 4.0, 2.0], (6, 4, 2)


@pytest.fixture
def points():
    cloud = torch.rand(200, 4, generator=torch.Generator().manual_seed(0)) * 6 - 2
    cloud[3, 1] = math.nan
    return cloud


def cell_of(point):
    """z, y, x, or None."""
    places = [(point[axis] - RANGE[axis]) / SIZE[axis] for axis in range(3)]
    is_inside = all(0 <= place < size for place, size in zip(places, GRID, strict=True))
    return tuple(int(place) for place in reversed(places)) if is_inside else None


@pytest.mark.parametrize("max_voxels", [7, 100])
def test_hard_voxels_keep_their_first_points(ops, points, max_voxels):
    members = {}
    for point in points:
        if (cell := cell_of(point)) and (cell in members or len(members) < max_voxels):
            members.setdefault(cell, []).append(point)
    expected = torch.zeros(len(members), 2, 4)
    for voxel, held in zip(expected, members.values(), strict=True):
        voxel[: len(held)] = torch.stack(held[:2])

    voxels, coors, counts = ops.Voxelization(SIZE, RANGE, 2, max_voxels)(points)
    assert torch.equal(voxels, expected)
    assert coors.tolist() == [list(cell) for cell in members]
    assert counts.tolist() == [min(len(held), 2) for held in members.values()]


def test_dynamic_voxelization_marks_points_outside(ops, points):
    coors = ops.voxelization(points, SIZE, RANGE, -1, -1)
    assert coors.tolist() == [list(cell_of(point) or (-1, -1, -1)) for point in points]


def test_an_empty_cloud_has_no_voxels(ops):
    shapes = [result.shape for result in ops.voxelization(torch.zeros(0, 4), SIZE, RANGE, 2, 7)]
    assert shapes == [(0, 2, 4), (0, 3), (0,)]
    assert ops.voxelization(torch.zeros(0, 4), SIZE, RANGE, -1, -1).shape == (0, 3)


def test_the_call_of_mmcv_1_4_with_sizes_in_tensors(ops, points):
    buffers = torch.zeros(7, 2, 4), torch.zeros(7, 3).int(), torch.zeros(7).int(), torch.tensor(0)
    arguments = points, torch.tensor(SIZE), torch.tensor(RANGE), *buffers
    voxelize = importlib.import_module("mmcv._ext").hard_voxelize_forward
    voxelize(*arguments, max_points=torch.tensor(2), max_voxels=torch.tensor(7), NDim=3)
    torch.testing.assert_close(buffers, (*ops.voxelization(points, SIZE, RANGE, 2, 7), torch.tensor(7)))
    with pytest.raises(ValueError, match="NDim must be 3, got 2"):
        voxelize(*arguments, max_points=2, max_voxels=7, NDim=2)


@pytest.mark.parametrize("mode", ["max", "mean", "sum"])
def test_dynamic_scatter_and_its_gradient(ops, mode):
    generator = torch.Generator().manual_seed(1)
    coors = (torch.randint(-1, 3, (150, 3), generator=generator) * torch.tensor([1, 3000, 7])).int()
    feats = torch.randint(-4, 2, (150, 5), generator=generator).double().requires_grad_()  # with many ties
    cells = sorted({tuple(row) for row in coors.tolist() if min(row) >= 0})
    groups = [feats[(coors == torch.tensor(cell)).all(dim=1)] for cell in cells]
    reduced = [group.max(dim=0).values if mode == "max" else getattr(group, mode)(dim=0) for group in groups]
    expected = torch.stack(reduced)

    voxel_feats, voxel_coors = ops.dynamic_scatter(feats, coors, mode)
    torch.testing.assert_close(voxel_coors, torch.tensor(cells).int())
    torch.testing.assert_close(voxel_feats, expected)
    weights = torch.randn(expected.shape, generator=generator).double()
    torch.testing.assert_close(
        *(torch.autograd.grad(each, feats, weights) for each in (voxel_feats, expected))
    )


def test_dynamic_scatter_gives_the_map_and_the_counts_that_mmdetection3d_reads(ops):
    coors = torch.tensor([[1, 0, 0], [0, -1, 2], [0, 5, 2], [1, 0, 0]]).int()
    results = importlib.import_module("mmcv._ext").dynamic_point_to_voxel_forward(
        torch.ones(4, 2), coors, "max"
    )
    torch.testing.assert_close(results[2:], [torch.tensor([1, -1, 0, 1]).int(), torch.tensor([1, 2]).int()])


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("num_points", [0, 3])
def test_dynamic_scatter_without_a_voxel(ops, mode, num_points):
    feats = torch.ones(num_points, 2, requires_grad=True)
    voxel_feats, voxel_coors = ops.dynamic_scatter(feats, torch.full((num_points, 3), -1).int(), mode)
    assert (voxel_feats.shape, voxel_coors.shape) == ((0, 2), (0, 3))
    voxel_feats.sum().backward()
    assert torch.equal(feats.grad, torch.zeros_like(feats))


def test_dynamic_scatter_names_a_bad_reduction(ops):
    with pytest.raises(ValueError, match="reduce_type must be one of"):
        ops.dynamic_scatter(torch.ones(1, 2), torch.zeros(1, 3).int(), "min")


@pytest.fixture(params=["mmcv", "mmdet3d"])
def layers(ops, request):
    """The voxelization and the dynamic scatter."""
    if request.param == "mmcv":
        return ops.Voxelization, ops.DynamicScatter
    copies = importlib.import_module("mmdet3d.models.data_preprocessors.voxelize")
    return copies.VoxelizationByGridShape, copies.DynamicScatter3D


@pytest.mark.parametrize("max_num_points", [5, -1])
def test_the_grid_holds_the_last_cell_where_the_range_ends_in_half_of_one(layers, max_num_points):
    grid = {"voxel_size": [0.16, 1, 2], "point_cloud_range": [-10, 0, 0, 40, 3.5, 5]}  # 312.5, 3.5, 2.5
    layer = layers[0](**grid, max_num_points=max_num_points)
    results = layer(torch.tensor([[39.95, 3.4, 4.9, 1]]))
    assert (results if max_num_points < 0 else results[1]).tolist() == [[2, 3, 312]]
    if hasattr(layer, "grid_size"):
        assert (layer.grid_size.tolist(), layer.pcd_shape) == ([313, 4, 3], [1, 4, 313])
    else:
        assert layer.grid_shape == [313, 4, 3]


@pytest.mark.parametrize("max_num_points", [2, -1])
def test_an_exported_or_compiled_voxelization_serves_other_clouds(layers, points, max_num_points):
    layer = layers[0](voxel_size=SIZE, point_cloud_range=RANGE, max_num_points=max_num_points, max_voxels=30)
    exported = torch.export.export(layer, (points,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]).module()
    for graph in exported, torch.compile(layer, fullgraph=True, backend="eager"):
        torch.testing.assert_close(graph(points[10:40]), layer(points[10:40]))


def test_the_scatter_takes_samples_in_any_order_and_no_points(layers):
    scatter = layers[1](SIZE, RANGE, average_points=True)
    coors = torch.tensor([[2, 0, 0, 1], [0, 1, 0, 0], [2, 0, 0, 1], [1, -1, -1, -1], [0, 0, 0, 1]]).int()
    feats, cells = scatter(torch.tensor([[1.0], [2], [4], [8], [16]]), coors)
    assert feats.flatten().tolist() == [16, 2, 2.5]
    assert cells.tolist() == [[0, 0, 0, 1], [0, 1, 0, 0], [2, 0, 0, 1]]
    assert [each.shape for each in scatter(torch.zeros(0, 1), coors[:0])] == [(0, 1), (0, 4)]


BEVFUSION_LAYER = """
import torch
from .voxel_layer import dynamic_voxelize, hard_voxelize

class _Voxelization(torch.autograd.Function):
    pass

class Voxelization:
    def __init__(self, size, extent):
        self.voxel_size, self.point_cloud_range, self.grid_size = size, extent, torch.tensor([2, 1, 1])
"""


def test_bevfusions_copy_has_the_kernels_grid_and_x_first(ops, tmp_path, monkeypatch):
    package = tmp_path / "bevfusion/ops/voxel"
    package.mkdir(parents=True)
    (package / "voxelize.py").write_text(BEVFUSION_LAYER)
    monkeypatch.syspath_prepend(tmp_path)
    copy = importlib.import_module("bevfusion.ops.voxel.voxelize")
    for name in [name for name in sys.modules if name.partition(".")[0] == "bevfusion"]:
        del sys.modules[name]
    grid = [1, 1, 1], [0, 0, 0, 2.5, 1, 1]
    assert copy.Voxelization(*grid).grid_size.tolist() == [3, 1, 1]
    assert copy._Voxelization.apply(torch.tensor([[2.25, 0, 0]]), *grid)[1].tolist() == [[2, 0, 0]]
