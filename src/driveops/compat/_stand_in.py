"""Builds the modules of a stand-in package from its record, each when it is first imported."""

import importlib
import importlib.util
import pkgutil
import sys
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from driveops.compat._children import forced_packages
from driveops.compat._loaders import WrappedLoader
from driveops.compat._notices import say_once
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
        """`installed` is what the import would find without driveops. Unless forced, ours comes second."""
        if parent := fullname.rpartition(".")[0]:
            if not self.has_built(parent) or (installed and fullname not in self._members):
                return installed  # what a real package lacks is not ours to add
            if fullname not in self._members:
                # With `name=` set, a `from` import would replace this message with Python's own.
                raise ModuleNotFoundError(self._not_provided(fullname))
        elif fullname not in forced_packages():
            if not pkgutil.resolve_name(self._package.condition)(Request(fullname, installed is not None)):
                return installed
            if installed and installed.origin and installed.loader:  # and not a bare folder
                installed.loader = WrappedLoader(installed.loader, self._try_installed)
                return installed
        return self._spec(fullname)

    def _try_installed(self, module: ModuleType, loader: Loader) -> None:
        """Imports the installed package with its main modules, and takes its place if that fails."""
        name = self._package.name
        try:
            loader.exec_module(module)
            for child in self._members:
                if child.rpartition(".")[0] == name and importlib.util.find_spec(child):
                    importlib.import_module(child)
        except Exception as error:  # a binary for another CUDA or torch fails in many ways
            say_once(f"{name}: The installed package does not load, so driveops stands in for it: {error!r}")
            for each in [each for each in sys.modules if each.startswith(f"{name}.")]:
                del sys.modules[each]
            sys.modules[name] = importlib.util.module_from_spec(
                self._spec(name)
            )  # and the import gives that one
            self.exec_module(sys.modules[name])

    def _spec(self, fullname: str) -> ModuleSpec:
        """All are packages, so that `from module import unknown` also ends at `_not_provided`."""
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
