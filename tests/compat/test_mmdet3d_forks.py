"""Packages that mean different things by one compiled module's name, and the mends of those packages."""

import importlib
import sys

import pytest
import torch
from torch.testing import assert_close

import driveops.compat
from driveops import reference
from driveops.compat._mmdet3d.conventions import VOXEL_ORDER

GRID = [0.5, 1.0, 2.0], [0, -2, -1, 4, 3, 3]
CELLS = {"xyz": [[6, 2, 1], [-1, -1, -1]], "zyx": [[1, 2, 6], [-1, -1, -1]]}
WRAPPER = f"""
import torch
from .voxel_layer import dynamic_voxelize, hard_voxelize

def cells():
    coors = torch.zeros(2, 3, dtype=torch.int32)
    dynamic_voxelize(torch.tensor([[3.2, 0.5, 1.5], [3.2, 0.5, 3.0]]), coors, *{GRID}, 3)
    return coors.tolist()
"""
CUDA, CPU, PYTHON = "src/voxelization_cuda.cu", "src/voxelization_cpu.cpp", "voxelize.py"
X_FIRST, Z_FIRST = "coors_offset[0] = c_x;\n", "coors_offset[0] = c_z;\n"
SHAPE = "input_feat_shape = 8, 5\npcd_shape = [*input_feat_shape, 1]"


@pytest.fixture
def fork(write, monkeypatch):
    """Gives the wrapper of a package that has these files in its `ops/voxel`."""

    def fork(files, package="fork.ops"):
        for name, text in (files | {PYTHON: WRAPPER + files.get(PYTHON, "")}).items():
            write(f"{package.replace('.', '/')}/voxel/{name}", text)
        return importlib.import_module(f"{package}.voxel.voxelize")

    monkeypatch.delenv(VOXEL_ORDER, raising=False)
    driveops.compat.install(only="mmdet3d")
    return fork


@pytest.mark.parametrize(
    ("files", "order"),
    [
        ({CUDA: Z_FIRST}, "zyx"),
        ({CUDA: X_FIRST}, "xyz"),
        ({CUDA: f"// {Z_FIRST}{X_FIRST}"}, "xyz"),
        ({CUDA: f"/* once:\n{X_FIRST} */{Z_FIRST}"}, "zyx"),
        ({CPU: "coor[ndim_minus_1 - j] = c;"}, "zyx"),
        ({CPU: "coor[j] = c;"}, "xyz"),
        ({CUDA: X_FIRST, CPU: "coor[ndim_minus_1 - j] = c;", PYTHON: f"{SHAPE}[::-1]"}, "xyz"),
    ],
)
def test_the_kernels_source_tells_the_order(fork, capsys, files, order):
    assert fork(files).cells() == CELLS[order]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("ending", "order"), [("[::-1]", "zyx"), ("", "xyz"), ("  # [::-1]", "xyz")])
def test_without_a_kernel_the_wrapper_tells_it_and_that_is_said(fork, capsys, ending, order):
    assert fork({PYTHON: SHAPE + ending}).cells() == CELLS[order]
    assert f"cells are taken as {', '.join(order)}" in capsys.readouterr().err


@pytest.mark.parametrize("files", [{}, {CUDA: X_FIRST + Z_FIRST}, {CUDA: "rewritten();", PYTHON: SHAPE}])
def test_an_order_that_cannot_be_told_must_be_stated(fork, monkeypatch, files):
    wrapper = fork(files)
    with pytest.raises(ValueError, match=f"do not tell whether .* Set {VOXEL_ORDER}"):
        wrapper.cells()
    for order, cells in CELLS.items():
        monkeypatch.setenv(VOXEL_ORDER, order)
        assert wrapper.cells() == cells
    monkeypatch.setenv(VOXEL_ORDER, "yxz")
    with pytest.raises(ValueError, match="must be xyz or zyx, got 'yxz'"):
        wrapper.cells()


def test_a_compiled_module_serves_where_the_order_cannot_be_told(fork):
    compiled = "def dynamic_voxelize(points, coors, *_): coors.fill_(7)"
    assert fork({"voxel_layer.py": compiled}).cells() == [[7] * 3] * 2


@pytest.mark.parametrize("inner", ["other.ops", "fork.plugin.ops"])
def test_two_packages_in_one_program_keep_their_own_orders(fork, inner):
    first, second = fork({CUDA: Z_FIRST}), fork({CUDA: X_FIRST}, inner)
    assert [first.cells(), second.cells(), first.cells()] == [CELLS["zyx"], CELLS["xyz"], CELLS["zyx"]]
    with pytest.raises(ValueError, match="do not tell"):  # a call from outside both
        first.dynamic_voxelize(torch.zeros(1, 3), torch.zeros(1, 3, dtype=torch.int32), *GRID, 3)


@pytest.mark.parametrize("since_0_17", [[True], []])
@pytest.mark.parametrize(("count", "max_voxels"), [(300, 20), (300, 100), (0, 20)])
@pytest.mark.parametrize(("kernel", "columns"), [(Z_FIRST, [1, 2, 3]), (X_FIRST, [3, 2, 1])])
def test_hard_voxelize(fork, kernel, columns, count, max_voxels, since_0_17):
    points = torch.rand(count, 4) * 6 - 2
    buffers = torch.zeros(max_voxels, 2, 4), torch.zeros(max_voxels, 3).int(), torch.zeros(max_voxels).int()
    filled = fork({CUDA: kernel}).hard_voxelize(points, *buffers, *GRID, 2, max_voxels, 3, *since_0_17)
    voxels, coords, sizes = reference.voxelize(points, *GRID, 2, max_voxels=max_voxels)
    assert_close([each[:filled] for each in buffers], [voxels, coords[:, columns].int(), sizes.int()])


@pytest.mark.parametrize(("mode", "reduce"), [("max", torch.amax), ("mean", torch.mean), ("sum", torch.sum)])
def test_the_dynamic_scatter_needs_no_order(fork, mode, reduce):
    extension = sys.modules[f"{fork({}).__package__}.voxel_layer"]
    feats, coors = torch.randn(99, 5, requires_grad=True), torch.randint(-1, 3, (99, 3)).int()
    cells = coors[(coors >= 0).all(1)].unique(dim=0)
    expected = torch.stack([reduce(feats[(coors == cell).all(1)], dim=0) for cell in cells])
    reduced, found, *membership = extension.dynamic_point_to_voxel_forward(feats.detach(), coors, mode)
    upstream, gradient = torch.randn_like(reduced), torch.zeros_like(feats)
    extension.dynamic_point_to_voxel_backward(gradient, upstream, feats.detach(), reduced, *membership, mode)
    assert_close(
        [reduced, found, gradient], [expected, cells, *torch.autograd.grad(expected, feats, upstream)]
    )


def test_the_boxes_of_the_first_release_candidate_are_refused(write):
    write("fork/ops/roiaware_pool3d/points_in_boxes.py", "roiaware_pool3d_ext.points_in_boxes_part(a, b, c)")
    write("fork/ops/iou3d/__init__.py")
    driveops.compat.install(only="mmdet3d")
    overlaps = importlib.import_module("fork.ops.iou3d.iou3d_cuda")
    pooling = importlib.import_module("fork.ops.roiaware_pool3d.roiaware_pool3d_ext")
    with pytest.raises(ValueError, match=r"has those of 1\.0"):
        overlaps.boxes_iou_bev_gpu(torch.ones(1, 5), torch.ones(1, 5), torch.zeros(1, 1))
    with pytest.raises(ValueError, match=r"has those of 1\.0"):
        pooling.points_in_boxes_cpu(torch.ones(1, 7), torch.ones(1, 3), torch.zeros(1, 1).int())


@pytest.fixture
def toolboxes(write, monkeypatch):
    """`write`, with any real ones set aside."""
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mmdet3d", "mmdet", "mmseg")]:
        monkeypatch.delitem(sys.modules, name)
    write("mmdet3d/__init__.py")
    driveops.compat.install(only="mmdet3d")
    return write


class _Config(dict):
    __setattr__ = dict.__setitem__


@pytest.mark.parametrize(("toolbox", "train"), [("mmdet", "train_detector"), ("mmseg", "train_segmentor")])
@pytest.mark.parametrize(
    ("version", "given", "seen"),
    [("0.17.1", {}, "cuda"), ("0.17.1", {"device": "npu"}, "npu"), ("1.0.0rc6", {}, None)],
)
def test_a_later_toolbox_finds_a_device_in_the_config(toolboxes, toolbox, train, version, given, seen):
    toolboxes(f"{toolbox}/__init__.py")
    toolboxes(f"{toolbox}/apis/train.py", f"def {train}(model, dataset, cfg, meta): return cfg.get('device')")
    toolboxes("mmdet3d/__init__.py", f"__version__ = {version!r}")
    toolboxes("mmdet3d/apis.py", f"from {toolbox}.apis.train import {train} as train")
    assert importlib.import_module("mmdet3d.apis").train(None, [], _Config(given), meta={}) == seen


DECORATOR = "mmdet3d/ops/feature_decorator"


def test_the_feature_decorator_imports_and_says_why_it_cannot_be_called(toolboxes):
    toolboxes(f"{DECORATOR}/__init__.py", "from . import feature_decorator_ext")
    importlib.import_module("mmdet3d.ops.feature_decorator")
    tensors = torch.ones(2, 4, 5), torch.ones(2, 4), torch.ones(2)
    with pytest.raises(NotImplementedError, match="only marks a node for an export"):
        torch.ops.feature_decorator_ext.feature_decorator_forward(*tensors, 1, 1, 0, 0, True, False, True)


def test_a_compiled_feature_decorator_is_loaded(toolboxes):
    toolboxes(f"{DECORATOR}/__init__.py", "from . import feature_decorator_ext")
    toolboxes(f"{DECORATOR}/feature_decorator_ext.py", "is_compiled = True")
    assert importlib.import_module("mmdet3d.ops.feature_decorator").feature_decorator_ext.is_compiled
