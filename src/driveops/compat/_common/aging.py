"""Mends for code that was written before NumPy, torch or its launcher dropped a name."""

import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy
import torch

BUILT_IN_TYPES = {"int": int, "long": int, "float": float, "bool": bool, "object": object, "str": str}


def restore_numpy_names(names: Mapping[str, Any], package: str | None = None) -> None:
    """For the modules of `package`, or for all code. `dir(numpy)` and `import *` stay as they are."""
    original = vars(numpy)["__getattr__"]

    def missing_name(name: str) -> Any:
        return names[name] if name in names and package in (None, _calling_package()) else original(name)

    vars(numpy)["__getattr__"] = missing_name


def _calling_package() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    # The spec has a module's name also under `python -m`.
    return getattr(frame and frame.f_globals.get("__spec__"), "name", "").partition(".")[0]


def respell_local_rank(_: ModuleType) -> None:
    """The scripts import their library before they parse their arguments. The launcher puts its own first."""
    if len(sys.argv) > 1 and sys.argv[1].startswith("--local-rank="):
        source = "".join(linecache.getlines(getattr(sys.modules["__main__"], "__file__", "")))
        if "--local_rank" in source and "--local-rank" not in source:
            sys.argv[1] = sys.argv[1].replace("local-rank", "local_rank")


@contextmanager
def without_torchscript(_: ModuleType) -> Iterator[None]:
    """What the module would compile runs as Python, with the same results."""
    if hasattr(torch.jit, "script"):
        yield
        return
    vars(torch.jit)["script"] = lambda definition: definition
    try:
        yield
    finally:
        del vars(torch.jit)["script"]
