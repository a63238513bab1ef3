"""How `install()` steps into real packages, here small ones made for the test."""

import importlib
import importlib.util
import pkgutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import driveops.compat


def test_any_name_imports_and_an_unknown_one_says_so_when_called(write):
    driveops.compat.install()
    extension = importlib.import_module("mmcv._ext")
    assert extension.nms_rotated.__module__.startswith("driveops.")
    assert importlib.util.find_spec("mmcv._ext").loader is not None
    assert "nms_rotated" in driveops.compat.report()["mmcv._ext"]
    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.carafe_forward is not provided by driveops"):
        extension.carafe_forward(1)


@pytest.mark.parametrize("imported", [False, True])
def test_a_compiled_module_keeps_only_what_we_lack(write, imported):
    write("mmcv/_ext.py", "nms_rotated = carafe_forward = lambda: 'compiled'")
    early = importlib.import_module("mmcv._ext") if imported else None
    driveops.compat.install()
    extension = early or importlib.import_module("mmcv._ext")
    assert extension.carafe_forward() == "compiled"
    assert sys.modules["mmcv._ext"] is extension
    assert extension.nms_rotated.__module__.startswith("driveops.")


def test_a_module_compiled_for_another_torch_matters_only_when_it_is_needed(write):
    write("mmcv/_ext.py", "raise ImportError('undefined symbol: c10')")
    driveops.compat.install()
    extension = importlib.import_module("mmcv._ext")
    with pytest.raises(NotImplementedError, match="undefined symbol: c10"):
        extension.carafe_forward()


@pytest.mark.parametrize(("installed", "seen"), [("2.2.0", "2.1.0"), ("1.7.1", "1.7.1")])
def test_the_version_is_changed_only_while_it_is_checked(write, installed, seen):
    write("mmcv/__init__.py", f"__version__ = '{installed}'")
    write("mmdet/__init__.py", "import mmcv; SEEN = mmcv.__version__")
    driveops.compat.install()
    assert pkgutil.get_data("mmdet", "__init__.py").startswith(b"import mmcv")
    assert seen == importlib.import_module("mmdet").SEEN
    assert sys.modules["mmcv"].__version__ == installed
    assert type(sys.modules["mmdet"].__loader__) is type(sys.modules["mmcv"].__loader__)


def test_a_child_imports_nothing_until_it_needs_it_and_keeps_its_own_sitecustomize(write):
    write("sitecustomize.py", "MINE = True")
    driveops.compat.install()
    code = "import sys, sitecustomize; print(sitecustomize.MINE, {'torch', 'driveops'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True set()\n"


def test_a_librarys_probe_imports_nothing_in_a_child(write, tmp_path, monkeypatch):
    write("site-packages/library.py", "try: import torch_npu\nexcept ImportError: pass")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    driveops.compat.install()
    code = "import sys, library; print({'torch', 'driveops'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_other_import_hooks_are_tolerated(write):
    class Delegating:
        def find_spec(self, name, path, target=None):
            others = [finder for finder in sys.meta_path if finder is not self and finder is not old_style]
            return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    write("mmdet/__init__.py", "import mmcv._ext")
    driveops.compat.install()
    old_style = SimpleNamespace(find_module=lambda name, path: None)
    sys.meta_path[1:1] = Delegating(), old_style
    assert importlib.import_module("mmdet").mmcv._ext.nms_rotated.__module__.startswith("driveops.")
