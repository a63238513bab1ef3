"""The stand-in against spconv's CPU build, from the same state dict."""

import importlib
import inspect
from pathlib import Path

import pytest
import torch
from harness import upstream_like

from driveops.cli.frames import read_frame, street_scene
from driveops.compat._spconv.record import ECOSYSTEM
from driveops_testing.workloads.sparse import from_spconv
from driveops_testing.workloads.stand_in import spconv_stand_in

pytestmark = [pytest.mark.mmcv, pytest.mark.cpu, pytest.mark.filterwarnings("ignore:Using a non-tuple")]
OURS = spconv_stand_in()
KITTI = {
    "vsize_xyz": [0.05, 0.05, 0.1],
    "coors_range_xyz": [0, -40, -3, 70.4, 40, 1],
    "num_point_features": 4,
}


@pytest.fixture(autouse=True)
def spconv():
    """On more than one thread its results are wrong."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    library = from_spconv(lambda library: library)
    assert library.__spec__.origin != "driveops.compat"
    yield library
    torch.set_num_threads(before)


def assert_alike(spconv, build, ndim, channels=4):
    """Sites, values and all gradients."""
    ours, theirs = build(OURS), build(spconv)
    assert {key: value.shape for key, value in ours.state_dict().items()} == {
        key: value.shape for key, value in theirs.state_dict().items()
    }
    ours.load_state_dict(theirs.state_dict())
    shape = [6, 9, 7, 5][:ndim]
    coords = torch.rand(2, *shape).gt(0.6).nonzero().int()
    coords, features = (
        coords[torch.randperm(len(coords))],
        torch.randn(len(coords), channels, requires_grad=True),
    )
    results = []
    for library, model in (OURS, ours), (spconv, theirs):
        output = model(library.SparseConvTensor(features, coords, shape, 2))
        grid = output.dense()
        gradients = torch.autograd.grad(grid, [features, *model.parameters()], upstream_like(grid))
        results.append((torch.tensor(sorted(output.indices.tolist())), grid, *gradients, *model.buffers()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("SubMConv", (4, 6, 3)),
        ("SubMConv", (4, 6, 3, 2, 5, 2)),
        ("SubMConv", (4, 6, 1, 1, 1)),
        ("SubMConv", (4, 4, 1)),
        ("SparseConv", (4, 6, 1)),
        ("SparseConv", (4, 6, 1, 2)),
        ("SparseConv", (4, 6, 2, 2)),
        ("SparseConv", (4, 6, 3, 2, 1, 1, 1, False, "key", None, None, True)),
        ("SparseConvTranspose", (4, 6, 1)),
        ("SparseConvTranspose", (4, 6, 2, 2)),
        ("SparseConvTranspose", (4, 6, 3, 2, 1)),
        ("SparseConvTranspose", (4, 6, 2, 2, 0, 2)),
        ("SparseMaxPool", (2,)),
        ("SparseMaxPool", (3, 2, 1)),
    ],
    ids=str,
)
def test_a_layer_is_spconvs(spconv, kind, arguments, ndim):
    assert_alike(spconv, lambda library: getattr(library, f"{kind}{ndim}d")(*arguments), ndim)


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
def test_a_u_net_is_spconvs(spconv, ndim):
    def build(library):
        subm, down, up = (
            getattr(library, f"{kind}{ndim}d") for kind in ("SubMConv", "SparseConv", "SparseInverseConv")
        )
        branches = library.ConcatTable().add(library.Identity()).add(subm(8, 8, 3, indice_key="first"))
        return library.SparseSequential(
            subm(4, 8, 3, indice_key="first"),
            torch.nn.BatchNorm1d(8),
            branches,
            library.AddTable(),
            down(8, 6, 3, 2, 1, indice_key="down"),
            library.ConcatTable().add(subm(6, 3, 1)).add(subm(6, 3, 3)),
            library.JoinTable(),
            library.SparseBatchNorm(6),
            up(6, 5, 1, "none"),
            up(5, 3, 3, "down"),
        )

    assert_alike(spconv, build, ndim)


def test_a_sum_on_different_sites_is_spconvs(spconv):
    grids = [torch.randn(2, 5, 6, 3) * (torch.rand(2, 5, 6, 1) < share) for share in (0.2, 0.6, 0.4)]
    ours, theirs = (
        [library.SparseConvTensor.from_dense(grid) for grid in grids] for library in (OURS, spconv)
    )
    assert torch.equal(ours[0].indices, theirs[0].indices)
    expected = importlib.import_module("spconv.pytorch.functional").sparse_add(*theirs)
    total = OURS.sparse_add(*ours)
    torch.testing.assert_close((total.indices, total.features), (expected.indices, expected.features))


def test_every_name_is_spconvs_with_its_arguments():
    only_ours = {
        name
        for package in ECOSYSTEM.packages
        for modules in package.exports.values()
        for module, names in modules.items()
        for name in names.split()
        if not hasattr(importlib.import_module(module), name)
    }
    assert only_ours == {"SparseAvgPool4d"}
    real = importlib.import_module("spconv.pytorch")
    for name in [
        "SparseConvTensor",
        "SubMConv3d",
        "SparseConv2d",
        "SparseInverseConv3d",
        "SparseConvTranspose3d",
        "SparseMaxPool3d",
        "SparseAvgPool1d",
    ]:
        ours, theirs = (
            inspect.signature(getattr(library, name).__init__).parameters for library in (OURS, real)
        )
        assert [(key, each.default) for key, each in ours.items()] == [
            (key, each.default) for key, each in theirs.items()
        ]


@pytest.mark.parametrize("max_voxels", [300, 40_000])
@pytest.mark.parametrize("frame", ["generated", pytest.param("kitti", marks=pytest.mark.frames)])
def test_the_voxelizers_are_spconvs(frame, max_voxels):
    frames = Path(__file__).parents[3] / "shared/frames"
    xyz = street_scene().points if frame == "generated" else read_frame(frames / frame).points
    points = torch.cat([xyz, torch.rand(len(xyz), 1)], dim=1)
    options = KITTI | {"max_num_voxels": max_voxels, "max_num_points_per_voxel": 2}
    theirs = importlib.import_module("spconv.pytorch.utils").PointToVoxel(**options)
    ours = OURS.PointToVoxel(**options)
    assert ours.grid_size == theirs.grid_size
    expected = theirs.generate_voxel_with_id(points)
    torch.testing.assert_close(ours.generate_voxel_with_id(points), expected, rtol=0, atol=0)

    real_tensor = importlib.import_module("cumm.tensorview").from_numpy(points.numpy())
    generators = (
        importlib.import_module("spconv.utils").Point2VoxelCPU3d(**options),
        OURS.Point2VoxelCPU3d(**options),
    )
    for generator, tensor in (
        (generators[0], real_tensor),
        (generators[1], real_tensor),
        (generators[1], OURS.from_numpy(points.numpy())),
    ):
        results = [torch.from_numpy(each.numpy()) for each in generator.point_to_voxel(tensor)]
        torch.testing.assert_close(results, list(expected[:3]), rtol=0, atol=0)
