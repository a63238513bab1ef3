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
        self._package, self._is_trying = package, False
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
        name, parent = self._package.name, fullname.rpartition(".")[0]
        if self.has_built(parent):
            if fullname in self._members:
                return self._spec(fullname)
            if installed:
                return installed
            # With `name=` set, a `from` import would replace this message with Python's own.
            raise ModuleNotFoundError(self._not_provided(fullname))
        if fullname in forced_packages():
            return self._spec(fullname)
        is_main = parent == name and fullname in self._members and installed and not self._is_trying
        if parent and not is_main:
            return installed  # what a real package lacks is not ours to add
        if not pkgutil.resolve_name(self._package.condition)(Request(name, installed is not None)):
            return installed
        if installed and installed.origin and installed.loader:  # and not a bare folder
            installed.loader = WrappedLoader(installed.loader, self._try_installed)
            return installed
        return installed if parent else self._spec(fullname)

    def _try_installed(self, module: ModuleType, loader: Loader) -> None:
        """Executes the installed package or one of its main modules, and takes its place if that fails.

        None is imported ahead of the program, which may first assign the constants that it reads.
        """
        name, self._is_trying = self._package.name, True
        try:
            loader.exec_module(module)
        except Exception as error:  # a binary for another CUDA or torch fails in many ways
            say_once(f"{name}: The installed package does not load, so driveops stands in for it: {error!r}")
            held = {name: sys.modules[name], module.__name__: module}  # by the program or by this import
            for each in [each for each in sys.modules if each.startswith(f"{name}.") and each not in held]:
                del sys.modules[each]
            for each, real in held.items():
                vars(real).clear()
                vars(real).update(vars(importlib.util.module_from_spec(self._spec(each))))
                self.exec_module(real)
        finally:
            self._is_trying = False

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
