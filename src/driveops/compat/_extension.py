"""One compiled module of another package, and which of its functions are ours."""

import importlib
import sys
from collections.abc import Callable
from functools import cached_property, wraps
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from driveops.compat._gpus import gpu_obstacle
from driveops.compat._notices import say_once
from driveops.compat._record import Extension


class Replacement:
    """`compiled` is the module that is installed under that name, if any: to be loaded, or loaded already."""

    def __init__(self, name: str, extension: Extension, compiled: ModuleSpec | ModuleType | None) -> None:
        self._name, self._sources, self._may_be_forked = name, extension.sources, extension.may_be_forked
        self._on_host = extension.on_host
        self._installed = SimpleNamespace(**vars(compiled)) if isinstance(compiled, ModuleType) else compiled
        self._why_not_compiled = "none is installed"
        self._is_another = False
        self.is_ours = False
        self.status = ""  # for the report

    def fill(self, module: ModuleType) -> None:
        """For the new, empty module of an import."""
        self.take_over(module)
        if self.is_ours:
            vars(module)["__getattr__"] = self._other_name
        else:
            sys.modules[self._name] = self._compiled  # and the import gives that one

    def take_over(self, module: ModuleType) -> None:
        """Puts our functions into the module, unless the compiled one serves a GPU that they do not."""
        if self._installed and not self._on_host and (obstacle := gpu_obstacle()) and self._compiled:
            self.status = f"Left in place, as driveops' kernels cannot run here: {obstacle}."
            say_once(f"{self._name}: {self.status}")
            return
        sources = map(importlib.import_module, self._sources)
        functions = {name: getattr(source, name) for source in sources for name in source.__all__}
        if self._installed and self._may_be_forked:
            functions = {name: self._on_trial(name, function) for name, function in functions.items()}
        vars(module).update(functions)
        self.is_ours = True
        self.status = f"Supplies {', '.join(sorted(functions))}."
        if self._installed:
            self.status += " The installed module is set aside for these."
            say_once(f"{self._name}: The installed module is set aside for driveops' kernels.")

    @cached_property
    def _compiled(self) -> Any:
        """None if there is none that loads. Loaded on first use: it may be for another torch."""
        spec = self._installed
        if not isinstance(spec, ModuleSpec):
            return spec
        ours = sys.modules[self._name]
        try:
            module = sys.modules[self._name] = module_from_spec(spec)
            spec.loader.exec_module(module)  # type: ignore[union-attr]
            return sys.modules[self._name]
        except (ImportError, OSError) as error:
            self._why_not_compiled = str(error)
            return None
        finally:
            sys.modules[self._name] = ours

    def _on_trial(self, name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
        """A function's first call shows whose contract it is. If ours refuses it, all compiled functions
        stay, since a fork's forward pass needs its own backward pass."""
        has_passed = False

        @wraps(ours)
        def call(*arguments: Any, **keywords: Any) -> Any:
            nonlocal has_passed
            if self._is_another and hasattr(self._compiled, name):
                return getattr(self._compiled, name)(*arguments, **keywords)
            try:
                result = ours(*arguments, **keywords)
            except (AttributeError, IndexError, TypeError, ValueError) as error:
                if has_passed or not hasattr(self._compiled, name):
                    raise
                self._is_another = True
                self.status = f"Left in place after all, as the contract of its {name} is another: {error}."
                say_once(f"{self._name}: {self.status}")
                return call(*arguments, **keywords)
            has_passed = True
            return result

        return call

    def _other_name(self, name: str) -> Any:
        """Every public name can be imported, since mmcv asks for all of them at once, used or not."""
        if self._may_be_forked and not name.startswith("__") and self._compiled:
            return getattr(self._compiled, name)
        if name.startswith("_"):
            raise AttributeError(f"module {self._name!r} has no attribute {name!r}")

        def call(*arguments: Any, **keywords: Any) -> Any:
            if not hasattr(self._compiled, name):
                reason = "it has no such function" if self._compiled else self._why_not_compiled
                missing = f"{self._name}.{name} is not provided by driveops.compat"
                raise NotImplementedError(f"{missing}, nor by a compiled module: {reason}")
            return getattr(self._compiled, name)(*arguments, **keywords)

        return call
