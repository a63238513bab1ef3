"""A patch waits for the library that needs it, and imports no library itself."""

import importlib
import subprocess
import sys

import pytest
import torch

import driveops.compat
from driveops.compat._ecosystems import discover

PATCHES = [patch for record in discover().values() for patch in record.patches]
STAND_INS = [package.name for record in discover().values() for package in record.packages]


def test_nothing_changes_without_the_libraries():
    """Not even once the code of every patch is loaded."""
    code = """
import importlib, pkgutil, sys, threading, torch, driveops.compat

def state():
    modules = torch, torch.amp, torch.autograd, torch.cuda, torch.distributed
    classes = torch.Tensor, torch.nn.Module, torch.autocast, threading.Thread
    modes = torch.overrides._get_current_function_mode_stack()
    loading = set(torch.serialization.get_safe_globals()), list(torch.serialization._package_registry)
    libraries = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
    return [dict(vars(owner)) for owner in (*modules, *classes)], modes, loading, libraries

before = state()
driveops.compat.install()
for function in sys.argv[1:]:
    pkgutil.resolve_name(function)
assert state() == before
assert driveops.compat.report() == {}
"""
    subprocess.run([sys.executable, "-c", code, *(patch.function for patch in PATCHES)], check=True)


def test_no_patch_imports_what_it_needs(write):
    """Here each trigger is an empty module, such as a project's own `mmdet3d` that does without mmcv."""
    triggers = {
        patch.trigger for patch in PATCHES if patch.needs and not patch.trigger.startswith(tuple(STAND_INS))
    }
    triggers.remove("torch.utils.cpp_extension")  # which is real
    for name in triggers:
        write(f"{name.replace('.', '/')}/__init__.py")
    driveops.compat.install()
    for name in sorted(triggers, key=lambda name: name.partition(".")[0] == "mmcv"):
        assert "mmcv" not in sys.modules or name.partition(".")[0] == "mmcv"
        importlib.import_module(name)
    assert "mmcv.ops.nms" in triggers
    assert driveops.compat.report() == {}


def test_checkpoints_are_allowed_more_only_with_mmengine(write):
    write("mmengine/logging/history_buffer.py", "import numpy\nclass HistoryBuffer: ...")
    before = torch.serialization.get_safe_globals()
    driveops.compat.install()
    importlib.import_module("mmcv._ext")
    assert set(torch.serialization.get_safe_globals()) == set(before)
    try:
        history = importlib.import_module("mmengine.logging.history_buffer").HistoryBuffer
        assert history in torch.serialization.get_safe_globals()
    finally:
        torch.serialization.clear_safe_globals()
        torch.serialization.add_safe_globals(before)


def test_a_toolbox_that_imports_another_before_mmcv_accepts_its_version(write):
    write("mmcv/__init__.py", "__version__ = '2.2.0'")
    write("mmdet/__init__.py", "from mmcv import __version__ as SEEN")
    write("mmdet3d/__init__.py", "import mmdet\nfrom mmcv import __version__ as SEEN")
    driveops.compat.install()
    seen = [importlib.import_module(name).SEEN for name in ("mmdet3d", "mmdet")]
    assert (seen, sys.modules["mmcv"].__version__) == (["2.1.0", "2.1.0"], "2.2.0")


@pytest.mark.parametrize("order", ["mmcv mmdet", "mmdet"])
@pytest.mark.parametrize(("version", "is_patched"), [("2.2.0", True), ("2.1.0", False), ("2.20.0", False)])
def test_the_report_has_a_patch_only_where_it_applied(write, order, version, is_patched):
    write("mmcv/__init__.py", f"__version__ = '{version}'")
    write("mmdet/__init__.py", "from mmcv import __version__ as SEEN")
    driveops.compat.install()
    *_, mmdet = map(importlib.import_module, order.split())
    assert ("2.1.0" if is_patched else version) == mmdet.SEEN
    assert list(driveops.compat.report()) == ["mmdet"] * is_patched


def test_a_failed_import_leaves_nothing_behind(write):
    write("mmdet/__init__.py", "import mmcv; raise ImportError('broken')")
    write("mmcv/ops/three_nn.py", "raise ImportError('broken')")
    driveops.compat.install()
    for name in "mmdet", "mmcv.ops.three_nn":
        with pytest.raises(ImportError, match="broken"):
            importlib.import_module(name)
    importlib.import_module("mmcv._ext")
    assert sys.modules["mmcv"].__version__ == "2.2.0"
    assert "mmcv.ops.three_nn" not in driveops.compat.report()


def test_a_child_loads_torch_only_for_a_module_that_a_record_names(write):
    for name in "projects/model.py", "own/mmdet.py", "own/voxel_layer.py", "torch_npu/__init__.py":
        write(name)
    driveops.compat.install()
    code = "import sys, projects.model, own.mmdet, own.voxel_layer, torch_npu; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_bevfusions_copies_are_patched_without_mmcv(write):
    write("bevfusion/ops/voxel/scatter_points.py", "from . import voxel_layer\nclass DynamicScatter: ...")
    driveops.compat.install(only="vendored")
    module = importlib.import_module("bevfusion.ops.voxel.scatter_points")
    assert module.DynamicScatter.forward.__module__.startswith("driveops.")
    assert "mmcv" not in sys.modules
