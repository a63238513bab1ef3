"""Python runs this at its start in the processes that `install()` and `driveops run` reach.

It imports driveops, and so torch, only once the program imports something that driveops acts on.
"""

import _imp
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from pathlib import Path
from typing import Any


class _Trigger:
    def __init__(self, names: list[str]) -> None:
        self._names = set(names)  # the last parts of dotted names

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if fullname.rpartition(".")[2] not in self._names:
            return None
        probes = runpy.run_path(str(Path(__file__).parents[1] / "_probes.py"))
        if fullname in probes["PACKAGES"] and probes["is_probe"](fullname):
            return None
        self._names.clear()
        if importlib.util.find_spec("driveops") is None:  # a child in another environment
            return None
        _imp.release_lock()  # Python holds it for finders, and another thread may be importing torch
        try:
            importlib.import_module("driveops.compat").install()
        finally:
            _imp.acquire_lock()
        specs = (finder.find_spec(fullname, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
        return next((spec for spec in specs if spec is not None), None)


def _run_the_hidden_sitecustomize() -> None:
    others = [folder for folder in sys.path if Path(folder).parts[-2:] != Path(__file__).parts[-3:-1]]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Trigger(os.environ.get("DRIVEOPS_COMPAT_TRIGGERS", "").split()))
    _run_the_hidden_sitecustomize()
