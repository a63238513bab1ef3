"""Python runs this at its start in the processes that `install()` and `driveops run` reach.

It imports driveops, and so torch, only once the program imports something that driveops acts on.
"""

import _imp
import importlib.machinery
import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any


class _Trigger:
    """Its arguments are the variables that `_children.py` sets."""

    def __init__(self, choice: list[str], triggers: list[str]) -> None:
        self._choice, self._has_fired = choice, False
        self._ends = tuple(trigger for trigger in triggers if trigger.startswith("."))
        self._conditions = dict(trigger.partition("=")[::2] for trigger in triggers)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if self._has_fired or not self._is_trigger(fullname):
            return None
        self._has_fired = True
        if importlib.util.find_spec("driveops") is None:  # a child in another environment
            return None
        _imp.release_lock()  # Python holds it for finders, and another thread may be importing torch
        try:
            importlib.import_module("driveops.compat").install(self._choice)
        finally:
            _imp.acquire_lock()
        specs = (finder.find_spec(fullname, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
        return next((spec for spec in specs if spec is not None), None)

    def _is_trigger(self, fullname: str) -> bool:
        if condition := self._conditions.get(fullname):
            is_installed = importlib.machinery.PathFinder.find_spec(fullname) is not None
            return bool(_load(condition)(_load("driveops.compat._request:Request")(fullname, is_installed)))
        return fullname in self._conditions or f".{fullname}".endswith(self._ends)


@cache
def _load(reference: str) -> Any:
    """A "module:name" of driveops, without the packages above the module, which import torch."""
    module, _, name = reference.partition(":")
    file = Path(__file__).parents[3].joinpath(*module.split(".")).with_suffix(".py")
    namespace = ModuleType(module)
    importlib.machinery.SourceFileLoader(module, str(file)).exec_module(namespace)
    return getattr(namespace, name)


def _run_the_hidden_sitecustomize() -> None:
    others = [folder for folder in sys.path if Path(folder).parts[-2:] != Path(__file__).parts[-3:-1]]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    variables = "DRIVEOPS_COMPAT_CHOICE", "DRIVEOPS_COMPAT_TRIGGERS"
    sys.meta_path.insert(0, _Trigger(*(os.environ.get(variable, "").split() for variable in variables)))
    _run_the_hidden_sitecustomize()
