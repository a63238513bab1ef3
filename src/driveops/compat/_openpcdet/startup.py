"""Patches that let a checkout start without its build, and with today's packages."""

import importlib.util
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy

from driveops.compat._common.replacing import Overlay

_NUMPY_ALIASES = {"int": int, "float": float, "bool": bool}


@contextmanager
def supply_version(package: ModuleType) -> Iterator[None]:
    name = f"{package.__name__}.version"
    if name not in sys.modules and importlib.util.find_spec(name) is None:
        module = ModuleType(name, "What OpenPCDet's setup.py would have written.")
        vars(module)["__version__"] = _declared_version(package)
        sys.modules[name] = vars(package)["version"] = module
    yield


def _declared_version(package: ModuleType) -> str:
    """That in the checkout's setup.py, which is read and not run."""
    scripts = (Path(folder).parent / "setup.py" for folder in package.__path__)
    text = "".join(script.read_text(errors="replace") for script in scripts if script.is_file())
    found = re.search(r"""\bversion\s*=\s*["'](\d+(?:\.\d+)+)""", text)
    return found[1] if found else "0+unknown"


def restore_numpy_aliases(package: ModuleType) -> None:
    """NumPy's own `__getattr__` raises for them, and still does for all other code."""
    original = vars(numpy)["__getattr__"]

    def missing_name(name: str) -> Any:
        if name in _NUMPY_ALIASES and (frame := inspect.currentframe()) and frame.f_back:
            # The spec has a module's name also under `python -m`.
            caller = getattr(frame.f_back.f_globals.get("__spec__"), "name", "")
            if caller.partition(".")[0] == package.__name__:
                return _NUMPY_ALIASES[name]
        return original(name)

    vars(numpy)["__getattr__"] = missing_name


def stack_ragged_lists(module: ModuleType) -> None:
    if vars(module).get("np") is numpy:
        vars(module)["np"] = Overlay(numpy, stack=_stack)


def _stack(samples: Any, *arguments: Any, **keywords: Any) -> Any:
    """NumPy before 1.24 made an array of objects from a ragged list."""
    try:
        return numpy.stack(samples, *arguments, **keywords)
    except ValueError:
        return numpy.stack([numpy.array(sample, dtype=object) for sample in samples], *arguments, **keywords)


def respell_local_rank(package: ModuleType) -> None:
    """The scripts import pcdet before they parse their arguments. The launcher puts its own first."""
    if len(sys.argv) > 1 and sys.argv[1].startswith("--local-rank="):
        source = "".join(linecache.getlines(getattr(sys.modules["__main__"], "__file__", "")))
        if "--local_rank" in source and "--local-rank" not in source:
            sys.argv[1] = sys.argv[1].replace("local-rank", "local_rank")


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
