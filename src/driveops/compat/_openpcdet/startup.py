"""Patches that let a checkout start without its build, and with today's packages."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy

from driveops.compat._common.aging import BUILT_IN_TYPES, restore_numpy_names
from driveops.compat._common.replacing import Overlay
from driveops.compat._common.source_version import source_version


@contextmanager
def supply_version(package: ModuleType) -> Iterator[None]:
    name = f"{package.__name__}.version"
    if name not in sys.modules and importlib.util.find_spec(name) is None:
        module = ModuleType(name, "What OpenPCDet's setup.py would have written.")
        vars(module)["__version__"] = source_version(Path(package.__path__[0])) or "0+unknown"
        sys.modules[name] = vars(package)["version"] = module
    yield


def restore_numpy_aliases(package: ModuleType) -> None:
    restore_numpy_names(BUILT_IN_TYPES, package.__name__)


def stack_ragged_lists(module: ModuleType) -> None:
    if vars(module).get("np") is numpy:
        vars(module)["np"] = Overlay(numpy, stack=_stack)


def _stack(samples: Any, *arguments: Any, **keywords: Any) -> Any:
    """NumPy before 1.24 made an array of objects from a ragged list."""
    try:
        return numpy.stack(samples, *arguments, **keywords)
    except ValueError:
        return numpy.stack([numpy.array(sample, dtype=object) for sample in samples], *arguments, **keywords)


@contextmanager
def defer_argoverse_errors(module: ModuleType) -> Iterator[None]:
    """It needs av2, an old kornia, and `torch.jit.script`, which today's torch no longer has."""
    try:
        yield
    except (AttributeError, ImportError, RuntimeError) as error:
        cause = error

        class Argo2Dataset:
            def __init__(self, *arguments: Any, **keywords: Any) -> None:
                raise ImportError(f"Argo2Dataset needs {module.__name__}, which failed: {cause}") from cause

        vars(module)["Argo2Dataset"] = Argo2Dataset
