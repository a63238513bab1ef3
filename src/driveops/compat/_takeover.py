"""Steps into the imports of real packages: supplies their compiled modules, and mends some of the others."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

# The end of a compiled module's dotted name -> the modules whose `__all__` it gets.
Extensions = Mapping[str, Sequence[str]]
# A module -> a "module:function" that gives a context manager for it, around its import.
Patches = Mapping[str, str]


class Takeover(MetaPathFinder):
    def __init__(self, extensions: Extensions, patches: Patches) -> None:
        self._extensions, self._patches = extensions, patches
        self.changes: dict[str, str] = {}  # by module
        self._delegated: set[str] = set()  # being asked of all finders, which may ask this one in turn

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in self._delegated:
            return None
        if self._sources_of(fullname):
            loader = _ExtensionLoader(self, self._spec_from_others(fullname, path))
            return ModuleSpec(fullname, loader, origin="driveops.compat")
        spec = self._spec_from_others(fullname, path) if fullname in self._patches else None
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(self, spec.loader)
        return spec

    def catch_up(self) -> None:
        """For modules that are already imported. mmcv's wrappers look their functions up at each call."""
        for name, module in list(sys.modules.items()):
            if module is None:
                continue
            if self._sources_of(name):
                self.supply(module)
            elif name in self._patches:
                self.patch(module, lambda: None)

    def supply(self, module: ModuleType) -> None:
        sources = map(importlib.import_module, self._sources_of(module.__name__))
        functions = {name: getattr(source, name) for source in sources for name in source.__all__}
        vars(module).update(functions)
        self.changes[module.__name__] = f"Supplies {', '.join(sorted(functions))}."

    def patch(self, module: ModuleType, execute: Callable[[], None]) -> None:
        patch = pkgutil.resolve_name(self._patches[module.__name__])
        with patch(module):
            execute()
        self.changes[module.__name__] = patch.__doc__.partition("\n")[0]

    def _sources_of(self, fullname: str) -> Sequence[str]:
        ends = (end for end in self._extensions if f".{fullname}".endswith(f".{end}"))
        return self._extensions.get(next(ends, ""), ())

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
    """Every name can be imported, since mmcv asks for all of them at once, used or not."""

    def __init__(self, takeover: Takeover, compiled: ModuleSpec | None) -> None:
        self._takeover, self._compiled = takeover, compiled

    def exec_module(self, module: ModuleType) -> None:
        load_compiled = cache(self._load_compiled)  # on first use: it may be for another torch

        def other_function(name: str) -> Callable[..., Any]:
            if name.startswith("_"):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

            def call(*arguments: Any, **keywords: Any) -> Any:
                missing = f"{module.__name__}.{name} is not provided by driveops.compat"
                try:
                    function = getattr(load_compiled(), name)
                except (ImportError, AttributeError) as error:
                    raise NotImplementedError(f"{missing}, nor by a compiled module: {error}") from error
                return function(*arguments, **keywords)

            return call

        self._takeover.supply(module)
        vars(module)["__getattr__"] = other_function

    def _load_compiled(self) -> ModuleType:
        if self._compiled is None or self._compiled.loader is None:
            raise ImportError("none is installed")
        ours = sys.modules[self._compiled.name]
        module = module_from_spec(self._compiled)
        self._compiled.loader.exec_module(module)
        sys.modules[self._compiled.name] = ours  # which loading an extension replaces
        return module
