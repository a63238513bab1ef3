"""Builds the modules of a stand-in package from its record, each when it is first imported."""

import importlib
import pkgutil
import sys
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from driveops.compat._record import Package
from driveops.compat._request import Request


class StandIn(Loader):
    """Loads the modules named in the package's `exports`, and the packages above them."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._members: dict[str, dict[str, str]] = {}  # module of the stand-in -> name -> implementing module
        for source, modules in package.exports.items():
            for module, names in modules.items():
                self._members.setdefault(module, {}).update(dict.fromkeys(names.split(), source))
                while module := module.rpartition(".")[0]:
                    self._members.setdefault(module, {})

    def has_built(self, name: str) -> bool:
        return getattr(sys.modules.get(name), "__loader__", None) is self

    def spec_for(self, fullname: str, installed: ModuleSpec | None) -> ModuleSpec | None:
        """`installed` is what the import would find without driveops."""
        if parent := fullname.rpartition(".")[0]:
            if installed or not self.has_built(parent):
                return installed  # what a real package lacks is not ours to add
            if fullname not in self._members:
                # With `name=` set, a `from` import would replace this message with Python's own.
                raise ModuleNotFoundError(self._not_provided(fullname))
        elif not pkgutil.resolve_name(self._package.condition)(Request(fullname, installed is not None)):
            return installed
        # All are packages, so that `from module import unknown` also ends at the message above.
        return ModuleSpec(fullname, self, origin="driveops.compat", is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        members = self._members[module.__name__]
        for name, source in members.items():
            setattr(module, name, getattr(importlib.import_module(source), name))
        vars(module).update(
            __doc__=f"driveops' stand-in for {module.__name__}.",
            __all__=sorted(members),
            __getattr__=partial(self._submodule, module.__name__),
        )

    def _submodule(self, parent: str, name: str) -> ModuleType:
        """The originals import their submodules up front, so users reach them as attributes."""
        fullname = f"{parent}.{name}"
        if fullname not in self._members:
            raise AttributeError(self._not_provided(fullname))
        return importlib.import_module(fullname)

    def _not_provided(self, name: str) -> str:
        return f"{name} is not provided by driveops.compat, which stands in for part of {self._package.name}"
