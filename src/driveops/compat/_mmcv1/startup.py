"""Patches that let mmcv 1.7, and code for earlier versions of it, be imported beside today's packages."""

import importlib
import linecache
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import numpy

from driveops.compat._common.aging import BUILT_IN_TYPES, restore_numpy_names
from driveops.compat._common.replacing import meanwhile, wrap_method

_TOOLBOXES = ("mmcv", "mmdet", "mmseg")  # which are newer here than the code that runs on them
_GONE_IN_NUMPY_2 = {
    "float_": numpy.float64,
    "Inf": numpy.inf,
    "NaN": numpy.nan,
    "product": numpy.prod,
    "row_stack": numpy.vstack,
    "asfarray": lambda values: numpy.asarray(values, dtype=numpy.float64),
}


def accept_mmcv_1_7(package: ModuleType) -> AbstractContextManager[None]:
    """A package for mmcv 2 still refuses it."""
    source = "".join(linecache.getlines(package.__file__ or ""))
    newest = re.search(r"""mmcv_maximum_version = ["'](1\.[3-7]\.\d+)["']""", source)
    return meanwhile(sys.modules["mmcv"], "__version__", newest[1]) if newest else nullcontext()


def restore_numpy_aliases(_: ModuleType) -> None:
    """For all code, since the repositories' packages have names such as `projects`, `models` and `tools`."""
    restore_numpy_names(BUILT_IN_TYPES | _GONE_IN_NUMPY_2)


def alias_numba_errors(_: ModuleType) -> None:
    sys.modules.setdefault("numba.errors", importlib.import_module("numba.core.errors"))


def alias_seaborn_styles(_: ModuleType) -> None:
    styles = sys.modules["matplotlib.style"].library
    for name, style in list(styles.items()):
        styles.setdefault(name.replace("seaborn-v0_8", "seaborn"), style)


def yield_registered_names(module: ModuleType) -> None:
    wrap_method(module.Registry, "_register_module", _register)


def _register(
    original: Callable[..., None], registry: Any, module: Any, module_name: Any = None, force: bool = False
) -> None:
    """The name was free in the toolbox that the newcomer was written for, so its configurations mean it."""
    names = module_name or getattr(module, "__name__", "")
    for name in [names] if isinstance(names, str) else names:
        is_usurped = _is_of_a_toolbox(registry.module_dict.get(name)) and not _is_of_a_toolbox(module)
        original(registry, module, name, force or is_usurped)


def _is_of_a_toolbox(definition: object) -> bool:
    return getattr(definition, "__module__", "").partition(".")[0] in _TOOLBOXES
