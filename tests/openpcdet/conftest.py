import importlib

import numpy
import pytest
from compat.conftest import _restore_imports, write  # noqa: F401

import driveops.compat


@pytest.fixture
def pcdet(write, monkeypatch):  # noqa: F811
    """Imports a module of a mock OpenPCDet that was never built, by its name within `pcdet`."""
    write("pcdet/__init__.py", "from .version import __version__")
    monkeypatch.setattr(numpy, "__getattr__", numpy.__getattr__)  # to take a patch back
    driveops.compat.install(only="openpcdet")

    def load(name):
        write("/".join(["pcdet", *name.split(".")[:-1], "placeholder.txt"]))
        return importlib.import_module(f"pcdet.{name}")

    return load
