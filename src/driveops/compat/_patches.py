"""Applies each patch once the program has imported its trigger and the modules that it needs."""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from importlib.abc import Loader
from types import ModuleType

from driveops.compat._record import Need, Patch
from driveops.compat._speedup import Speedup


class Patches:
    """`is_left_in_place` tells the imported modules that a record supplies, and that yet are not ours."""

    def __init__(self, is_left_in_place: Callable[[str], bool]) -> None:
        self.watched: set[str] = set()  # the modules to import through `execute`
        self.replaced: dict[Patch, Speedup] = {}
        self._applied: list[Patch] = []
        self._is_left_in_place = is_left_in_place
        self._patches: list[Patch] = []
        self._waiting: dict[Patch, ModuleType] = {}  # triggered, with the trigger's module
        self._executing: dict[str, ExitStack] = {}  # each stack closes when its module's import ends

    def add(self, patches: Iterable[Patch]) -> None:
        new = list(patches)
        self._patches += new
        for patch in new:
            self.watched |= _modules_of(patch)
            if (module := sys.modules.get(patch.trigger)) is not None:
                self._waiting[patch] = module
        self._apply(new)

    def changes(self) -> Iterator[tuple[str, str]]:
        """The trigger and a sentence, for each patch that has been applied."""
        for patch in self._applied:
            yield patch.trigger, self.replaced[patch].status if patch.replaces else patch.description

    def execute(self, module: ModuleType, loader: Loader) -> None:
        name = module.__name__
        triggered = [patch for patch in self._patches if patch.trigger == name]
        self._waiting |= dict.fromkeys(triggered, module)
        try:
            with ExitStack() as self._executing[name]:
                self._apply(triggered)
                loader.exec_module(module)
        except BaseException:
            for patch in triggered:
                self._waiting.pop(patch, None)
            raise
        finally:
            self._executing.pop(name, None)
        self._apply(list(self._waiting))  # all, since a patch that ends here may have hidden a version

    def _apply(self, patches: Iterable[Patch]) -> None:
        """Those of them that are ready."""
        for patch in patches:
            scope = self._executing.get(patch.trigger)
            if patch not in self._waiting or (scope and not patch.during_import):
                continue
            if not all(map(self._is_met, patch.needs)):
                continue
            module, function = self._waiting.pop(patch), pkgutil.resolve_name(patch.function)
            if patch.replaces:
                self.replaced[patch] = Speedup(patch, module)
            elif not patch.during_import:
                function(module)
            elif scope:
                scope.enter_context(function(module))
            else:
                continue  # the import is over
            if patch not in self._applied:
                self._applied.append(patch)

    def _is_met(self, need: Need) -> bool:
        module = sys.modules.get(need.module)
        if module is None or need.module in self._executing or self._is_left_in_place(need.module):
            return False
        return not need.version or f"{getattr(module, '__version__', '')}.".startswith(f"{need.version}.")


def _modules_of(patch: Patch) -> set[str]:
    return {patch.trigger, *(need.module for need in patch.needs)}
