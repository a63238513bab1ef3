"""Builds stand-in modules from tables, each when it is first imported."""

import importlib
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from driveops.compat._probes import is_probe

# Implementing module -> stand-in module -> the names that the second takes from the first, between spaces.
Exports = Mapping[str, Mapping[str, str]]


class TableImporter(MetaPathFinder, Loader):
    """Finds and loads the modules named in `exports`, and the packages above them.

    `after_import` maps a stand-in to a `"module:function"` that is called with it once it is built.
    """

    def __init__(self, exports: Exports, after_import: Mapping[str, str]) -> None:
        self._after_import = after_import
        self._members: dict[str, dict[str, str]] = {}  # stand-in -> name -> implementing module
        for source, modules in exports.items():
            for module, names in modules.items():
                self._members.setdefault(module, {}).update(dict.fromkeys(names.split(), source))
                while module := module.rpartition(".")[0]:
                    self._members.setdefault(module, {})

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent = fullname.rpartition(".")[0]
        if parent and getattr(sys.modules.get(parent), "__loader__", None) is not self:
            return None  # what a real package lacks is not ours to add
        if fullname in self._members:
            if not parent and is_probe(fullname):
                return None
            # All are packages, so that `from module import unknown` also ends at the message below.
            return ModuleSpec(fullname, self, origin="driveops.compat", is_package=True)
        if parent:
            # With `name=` set, a `from` import would replace this message with Python's own.
            raise ModuleNotFoundError(_not_provided(fullname))
        return None

    def exec_module(self, module: ModuleType) -> None:
        members = self._members[module.__name__]
        for name, source in members.items():
            setattr(module, name, getattr(importlib.import_module(source), name))
        vars(module).update(
            __doc__=f"driveops' stand-in for {module.__name__}.",
            __all__=sorted(members),
            __getattr__=partial(self._submodule, module.__name__),
        )
        if hook := self._after_import.get(module.__name__):
            pkgutil.resolve_name(hook)(module)

    def _submodule(self, parent: str, name: str) -> ModuleType:
        """The originals import their submodules up front, so users reach them as attributes."""
        fullname = f"{parent}.{name}"
        if fullname not in self._members:
            raise AttributeError(_not_provided(fullname))
        return importlib.import_module(fullname)


def _not_provided(fullname: str) -> str:
    package = fullname.partition(".")[0]
    return f"{fullname} is not provided by driveops.compat, which stands in for part of {package}"
