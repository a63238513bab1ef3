import importlib
import sys
import textwrap

import numpy
import pytest
import torch

import driveops.compat
from driveops.compat import _children, _install
from driveops.compat._ecosystems import discover
from driveops.compat._finder import Finder
from driveops.compat._torch_npu import patches

STAND_INS = [package.name for record in discover().values() for package in record.packages]


def _unload_packages():
    names = [name for name in sys.modules if name.partition(".")[0] in STAND_INS]
    return {name: sys.modules.pop(name) for name in names}


@pytest.fixture(autouse=True)
def _restore_imports(monkeypatch):
    """Starts with nothing installed. Removes the imported stand-ins, and their changes to others.

    Real packages that earlier tests imported are put back, since a real cumm cannot be imported twice.
    """
    finders, real = list(sys.meta_path), _unload_packages()
    sys.meta_path[:] = [finder for finder in finders if not isinstance(finder, Finder)]
    monkeypatch.setattr(_install, "_FINDER", Finder())
    monkeypatch.delenv(_children.CHOICE, raising=False)
    monkeypatch.setattr(numpy, "__getattr__", numpy.__getattr__)  # which a mend replaces
    torch.manual_seed(0)
    yield
    sys.meta_path[:] = finders
    _unload_packages()
    sys.modules.update(real)
    patches.changes.close()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file where this process and its children import it. An mmcv 2.2 without operators is there."""

    def write_file(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        importlib.invalidate_caches()
        return path

    write_file("mmcv/__init__.py", "__version__ = '2.2.0'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    yield write_file
    roots = {path.stem for path in tmp_path.iterdir()}
    for name in [name for name in sys.modules if name.partition(".")[0] in roots]:
        del sys.modules[name]


@pytest.fixture
def mx():
    driveops.compat.install()
    return importlib.import_module("mx_driving")


@pytest.fixture
def torch_npu():
    driveops.compat.install()
    return importlib.import_module("torch_npu")


@pytest.fixture
def aggregation_inputs():
    """Two cameras of two levels. Some locations are outside the image, and one is on its edge."""
    shapes, starts = torch.tensor([[[3, 5], [2, 2]], [[4, 3], [1, 2]]]), torch.tensor([[0, 15], [19, 31]])
    features, locations, weights = (
        torch.rand(size, dtype=torch.float64) for size in [(2, 33, 6), (2, 3, 4, 2, 2), (2, 3, 4, 2, 2, 3)]
    )
    locations = locations * 1.4 - 0.2
    locations[0, 0, 0, 0] = torch.tensor([0.0, 0.5])
    return features.requires_grad_(), shapes, starts, locations.requires_grad_(), weights.requires_grad_()


@pytest.fixture
def roi_inputs():
    """Six RoIs, so that their shape does not tell whether they are transposed."""
    rois = torch.rand(6, 6, dtype=torch.float64) * torch.tensor([2, 14, 10, 9, 6, 3])
    rois[:, 0].floor_()
    return torch.rand(2, 4, 5, 7, dtype=torch.float64, requires_grad=True), rois


@pytest.fixture
def pool_inputs():
    """Rows for a grid of (B, D, H, W) = (2, 3, 4, 5)."""
    coords = torch.stack([torch.randint(size, (200,)) for size in (4, 5, 3, 2)], dim=1)
    return torch.rand(200, 6, dtype=torch.float64, requires_grad=True), coords
