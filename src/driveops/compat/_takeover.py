"""Steps into the imports of real packages: supplies their compiled modules, and mends some of the others."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from driveops.compat._extension import Extension

# The end of a compiled module's dotted name -> the modules whose `__all__` it gets.
Extensions = Mapping[str, Sequence[str]]
# A module -> a "module:function" that gives a context manager for it, around its import.
Patches = Mapping[str, str]


class Takeover(MetaPathFinder):
    """`forked` are the extensions whose names also serve other contracts.

    `wrapped_by` names the extension that a patched module wraps, or gives "". Such a patch calls our kernels,
    so it is left out where the compiled extension stays in place.
    """

    def __init__(
        self,
        extensions: Extensions,
        patches: Patches,
        forked: Collection[str],
        wrapped_by: Callable[[str], str],
    ) -> None:
        self._extensions, self._patches, self._forked = extensions, patches, forked
        self._wrapped_by = wrapped_by
        self.changes: dict[str, str] = {}  # by module
        self._met: dict[str, Extension] = {}
        self._delegated: set[str] = set()  # being asked of all finders, which may ask this one in turn

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in self._delegated:
            return None
        if self._end_of(fullname):
            compiled = self._spec_from_others(fullname, path)
            if compiled is None or compiled.origin is None:  # or a bare folder
                compiled = None
            elif compiled.submodule_search_locations is not None:
                return compiled  # a package, which only shares the name
            return ModuleSpec(fullname, _ExtensionLoader(self, compiled), origin="driveops.compat")
        spec = self._spec_from_others(fullname, path) if fullname in self._patches else None
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(self, spec.loader)
        return spec

    def catch_up(self) -> None:
        """For modules that are already imported. mmcv's wrappers look their functions up at each call."""
        for name, module in list(sys.modules.items()):
            if module is None or not self._end_of(name) or hasattr(module, "__path__"):
                continue
            if not isinstance(module.__loader__, _ExtensionLoader):
                self.supply(module)
        for name, module in list(sys.modules.items()):
            if module is not None and name in self._patches:
                self.patch(module, lambda: None)

    def supply(self, module: ModuleType) -> None:
        self.meet(module.__name__, module).take_over(module)

    def meet(self, name: str, compiled: ModuleSpec | ModuleType | None) -> Extension:
        end = self._end_of(name)
        self._met[name] = Extension(name, self._extensions[end], compiled, end in self._forked, self.changes)
        return self._met[name]

    def patch(self, module: ModuleType, execute: Callable[[], None]) -> None:
        if extension := self._wrapped_by(module.__name__):
            importlib.import_module(extension)
            if extension in self._met and not self._met[extension].is_ours:
                execute()
                return
        patch = pkgutil.resolve_name(self._patches[module.__name__])
        with patch(module):
            execute()
        self.changes[module.__name__] = patch.__doc__.partition("\n")[0]

    def _end_of(self, fullname: str) -> str:
        """The entry of `extensions` that the name ends in, or ""."""
        return next((end for end in self._extensions if f".{fullname}".endswith(f".{end}")), "")

    def _spec_from_others(self, fullname: str, path: Sequence[str] | None) -> ModuleSpec | None:
        self._delegated.add(fullname)
        try:
            specs = (
                finder.find_spec(fullname, path) for finder in sys.meta_path if hasattr(finder, "find_spec")
            )
            return next((spec for spec in specs if spec is not None), None)
        finally:
            self._delegated.remove(fullname)


class _PatchingLoader(Loader):
    def __init__(self, takeover: Takeover, loader: Loader) -> None:
        self._takeover, self._loader = takeover, loader

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_loader"], name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = vars(module)["__spec__"].loader = self._loader
        self._takeover.patch(module, lambda: self._loader.exec_module(module))


class _ExtensionLoader(Loader):
    def __init__(self, takeover: Takeover, compiled: ModuleSpec | None) -> None:
        self._takeover, self._compiled = takeover, compiled

    def exec_module(self, module: ModuleType) -> None:
        self._takeover.meet(module.__name__, self._compiled).fill(module)
