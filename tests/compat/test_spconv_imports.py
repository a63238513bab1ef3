"""Who gets the stand-in for spconv, and who a real one."""

import importlib
import importlib.util
import subprocess
import sys

import pytest

import driveops.compat
from driveops import sparse

PROBE = """
try:
    import spconv
except ImportError:
    IS_AVAILABLE = False
else:
    IS_AVAILABLE = True
"""


@pytest.fixture
def real(write):
    write("spconv/__init__.py", "__version__ = '2.1.0'")
    write("spconv/constants.py", "IS_REAL = True")
    write("spconv/pytorch/__init__.py", "SubMConv3d = 'real'")


@pytest.fixture
def mmdet3d(write):
    write("mmdet3d/models/layers/spconv.py", PROBE)
    return lambda: importlib.import_module("mmdet3d.models.layers.spconv").IS_AVAILABLE


def is_ours():
    return isinstance(importlib.import_module("spconv.pytorch").SubMConv3d, type)


def test_it_is_what_openpcdet_asks_for():
    driveops.compat.install(only="spconv")
    spconv = importlib.import_module("spconv")
    assert float(spconv.__version__[2:]) >= 2.2
    spconv.constants.SPCONV_USE_DIRECT_TABLE = False
    assert issubclass(spconv.pytorch.SubMConv3d, spconv.pytorch.conv.SparseConvolution)
    assert spconv.pytorch.modules.is_spconv_module(spconv.pytorch.SparseSequential())
    assert importlib.import_module("cumm.tensorview").from_numpy
    with pytest.raises(ImportError, match="VoxelGeneratorV2 is not provided"):
        exec("from spconv.utils import VoxelGeneratorV2")


@pytest.mark.usefixtures("real")
def test_a_real_one_that_loads_is_left_alone(tmp_path, capsys):
    driveops.compat.install()
    assert importlib.util.find_spec("spconv").origin == str(tmp_path / "spconv/__init__.py")
    assert not is_ours()
    assert type(sys.modules["spconv"].__loader__) is importlib.machinery.SourceFileLoader
    assert importlib.util.find_spec("spconv.utils") is None
    assert (driveops.compat.report(), capsys.readouterr().err) == ({}, "")


@pytest.mark.usefixtures("real")
@pytest.mark.parametrize("file", ["__init__.py", "pytorch/__init__.py"])
@pytest.mark.parametrize("error", ["ImportError", "OSError", "AttributeError"])
def test_a_real_one_that_fails_is_replaced_whole(write, capsys, file, error):
    write(f"spconv/{file}", f"import spconv.constants\nraise {error}('libcudart.so.11.0 is missing')")
    driveops.compat.install()
    assert is_ours()
    assert importlib.import_module("spconv").__version__ == "2.3.8"
    assert not hasattr(importlib.import_module("spconv.constants"), "IS_REAL")
    assert f"stands in for it: {error}('libcudart.so.11.0 is missing')" in capsys.readouterr().err
    assert driveops.compat.report() == {"spconv": "Stands in for the whole package."}


@pytest.mark.usefixtures("real")
def test_a_real_one_sees_a_constant_that_the_program_assigns_first(write):
    write("spconv/pytorch/__init__.py", "from spconv.constants import IS_REAL")
    driveops.compat.install()
    importlib.import_module("spconv.constants").IS_REAL = "assigned"
    assert importlib.import_module("spconv.pytorch").IS_REAL == "assigned"


@pytest.mark.usefixtures("real")
@pytest.mark.parametrize(
    "statement", ["import spconv.pytorch.conv", "from spconv import pytorch", "from spconv.utils import *"]
)
def test_a_real_one_that_fails_later_is_replaced_where_the_program_holds_it(write, statement):
    write("spconv/pytorch/__init__.py", "import spconv.utils\nSubMConv3d = 'real'")
    write("spconv/utils.py", "raise OSError")
    driveops.compat.install()
    spconv = importlib.import_module("spconv")
    exec(statement, {})
    assert issubclass(spconv.pytorch.SubMConv3d, spconv.pytorch.conv.SparseConvolution)


@pytest.mark.usefixtures("real")
def test_force_comes_too_late_for_a_real_one_that_is_imported():
    importlib.import_module("spconv")
    with pytest.raises(ValueError, match="must come before the program imports the real spconv"):
        driveops.compat.install(force="spconv")


@pytest.mark.parametrize(("name", "is_found"), [("SubMConv3d", False), ("nms", True)])
def test_a_probe_that_falls_back_on_mmcv_keeps_its_layers(write, name, is_found):
    write("mmcv/ops.py", "SubMConv3d = None")
    fallback = f"from mmcv.ops import {name}"
    write("plugin.py", f"try:\n from spconv.pytorch import SubMConv3d\nexcept ImportError:\n {fallback}")
    driveops.compat.install(only="spconv")
    assert bool(importlib.import_module("plugin").SubMConv3d) == is_found


@pytest.mark.usefixtures("real")
def test_force_sets_a_real_one_aside():
    driveops.compat.install(force="spconv")
    assert is_ours()


def test_an_unknown_package_cannot_be_forced():
    with pytest.raises(ValueError, match=r"no stand-in named 'spconv' to force\. .+ have none"):
        driveops.compat.install(only="mmcv", force=["spconv"])


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize("force", [(), ("spconv",)])
def test_mmdetection3d_finds_it_only_if_it_is_forced(mmdet3d, is_imported, force):
    driveops.compat.install(force=force)
    before = importlib.import_module("spconv") if is_imported else None
    assert mmdet3d() == bool(force)
    assert is_ours()
    assert before in (None, sys.modules["spconv"])


@pytest.mark.usefixtures("real")
@pytest.mark.parametrize("is_imported", [False, True])
def test_mmdetection3d_still_finds_a_real_one(mmdet3d, is_imported):
    driveops.compat.install()
    assert not (is_imported and is_ours())
    assert mmdet3d()


def test_rewriting_how_its_modules_load_leaves_the_native_ones_alone(monkeypatch):
    driveops.compat.install()
    spconv, loaded = importlib.import_module("spconv.pytorch"), []
    monkeypatch.setattr(
        spconv.SparseModule, "_load_from_state_dict", lambda self, *_: loaded.append(self), raising=False
    )
    layers = spconv.SubMConv3d(2, 2, 3), sparse.SubMConv3d(2, 2, 3)
    for layer in layers:
        layer.load_state_dict(layer.state_dict())
    assert loaded == [layers[0]]


@pytest.mark.slow
@pytest.mark.usefixtures("real", "mmdet3d")
@pytest.mark.parametrize(("options", "version"), [([], "2.1.0"), (["--force", "spconv"], "2.3.8")])
def test_run_forces_it_in_its_program(options, version):
    code = "from mmdet3d.models.layers.spconv import spconv; print(spconv.__version__)"
    command = [sys.executable, "-m", "driveops", "run", *options, "-c", code]
    assert subprocess.check_output(command, text=True).strip() == version
