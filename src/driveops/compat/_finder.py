"""The import hook: it supplies the installed ecosystems' modules, and tells their patches about imports."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from driveops.compat._extension import Replacement
from driveops.compat._loaders import WrappedLoader
from driveops.compat._patches import Patches
from driveops.compat._record import Ecosystem, Extension
from driveops.compat._stand_in import StandIn


class Finder(MetaPathFinder):
    """Goes first in `sys.meta_path`, and asks the other finders what is installed."""

    def __init__(self) -> None:
        self.ecosystems: dict[str, Ecosystem] = {}
        self._stand_ins: dict[str, StandIn] = {}
        self._extensions: list[Extension] = []  # the longest name first
        self._replacements: dict[str, Replacement] = {}  # by the module's whole name
        self._patches = Patches(self._is_left_in_place)
        self._delegated: set[str] = set()  # being asked of all finders, which may ask this one in turn

    def add(self, ecosystems: Iterable[Ecosystem]) -> None:
        """Also acts on modules that are already imported, whose users may look functions up at each call."""
        new = [ecosystem for ecosystem in ecosystems if ecosystem.name not in self.ecosystems]
        for ecosystem in new:
            self.ecosystems[ecosystem.name] = ecosystem
            self._stand_ins |= {package.name: StandIn(package) for package in ecosystem.packages}
            self._extensions += ecosystem.extensions
        self._extensions.sort(key=lambda extension: -len(extension.name))
        for name, module in list(sys.modules.items()):
            if module is None or name in self._replacements or not (extension := self._extension_at(name)):
                continue
            spec = getattr(module, "__spec__", None)
            if not hasattr(module, "__path__") and not (spec and _only_shares_the_name(extension, spec)):
                self.replace(name, extension, module).take_over(module)
        self._patches.add(patch for ecosystem in new for patch in ecosystem.patches)

    def changes(self) -> Iterator[tuple[str, str]]:
        """A module's name and a sentence, for each thing that has been done."""
        for name, stand_in in self._stand_ins.items():
            if stand_in.has_built(name):
                yield name, "Stands in for the whole package."
        yield from ((name, replacement.status) for name, replacement in self._replacements.items())
        yield from self._patches.changes()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        extension, stand_in = self._extension_at(fullname), self._stand_ins.get(fullname.partition(".")[0])
        is_watched = fullname in self._patches.watched
        if fullname in self._delegated or not (extension or stand_in or is_watched):
            return None
        spec = self._spec_from_others(fullname, path)
        if stand_in:
            spec = stand_in.spec_for(fullname, spec)
        elif extension:
            spec = self._spec_for_extension(fullname, extension, spec)
        if is_watched and spec is not None and spec.loader is not None:
            spec.loader = WrappedLoader(spec.loader, self._patches.execute)
        return spec

    def replace(
        self, name: str, extension: Extension, compiled: ModuleSpec | ModuleType | None
    ) -> Replacement:
        self._replacements[name] = Replacement(name, extension, compiled)
        return self._replacements[name]

    def _extension_at(self, fullname: str) -> Extension | None:
        return next((each for each in self._extensions if each.has_name(fullname)), None)

    def _spec_for_extension(self, name: str, extension: Extension, compiled: ModuleSpec | None) -> ModuleSpec:
        if compiled is None or compiled.origin is None:  # or a bare folder
            compiled = None
        elif _only_shares_the_name(extension, compiled):
            return compiled
        return ModuleSpec(name, _ExtensionLoader(self, extension, compiled), origin="driveops.compat")

    def _is_left_in_place(self, name: str) -> bool:
        """Whether a record supplies this imported module, and yet it is not ours."""
        if stand_in := self._stand_ins.get(name.partition(".")[0]):
            return not stand_in.has_built(name)
        if replacement := self._replacements.get(name):
            return not replacement.is_ours
        return self._extension_at(name) is not None

    def _spec_from_others(self, fullname: str, path: Sequence[str] | None) -> ModuleSpec | None:
        self._delegated.add(fullname)
        try:
            specs = (
                finder.find_spec(fullname, path) for finder in sys.meta_path if hasattr(finder, "find_spec")
            )
            return next((spec for spec in specs if spec is not None), None)
        finally:
            self._delegated.remove(fullname)


def _only_shares_the_name(extension: Extension, spec: ModuleSpec) -> bool:
    """A package, or a user's own file. An egg also has a Python file, which loads its compiled module."""
    origin = spec.origin or ""
    is_own_file = extension.is_top_level and origin.endswith(".py") and ".egg" not in origin
    return is_own_file or spec.submodule_search_locations is not None


class _ExtensionLoader(Loader):
    def __init__(self, finder: Finder, extension: Extension, compiled: ModuleSpec | None) -> None:
        self._finder, self._extension, self._compiled = finder, extension, compiled

    def exec_module(self, module: ModuleType) -> None:
        self._finder.replace(module.__name__, self._extension, self._compiled).fill(module)
