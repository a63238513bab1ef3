"""Puts patched functions and methods in the place of a module's own."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


class Overlay:
    """Stands for a module, such as torch, in one other module's globals, with some of its names changed."""

    def __init__(self, module: ModuleType, **changed: Any) -> None:
        vars(self).update(changed, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


@contextmanager
def meanwhile(module: ModuleType, name: str, value: Any) -> Iterator[None]:
    original, vars(module)[name] = vars(module)[name], value
    try:
        yield
    finally:
        vars(module)[name] = original


def replace(module: ModuleType, **functions: Function) -> None:
    """Also in the modules that already have the function under that name, as after a late `install()`."""
    # Not `vars`, which would run a module that is loaded lazily.
    others = [other for other in list(sys.modules.values()) if issubclass(type(other), ModuleType)]
    namespaces = [object.__getattribute__(other, "__dict__") for other in (module, *others)]
    for name, function in functions.items():
        original = getattr(module, name)
        for namespace in namespaces:
            if namespace.get(name) is original:
                namespace[name] = function


def wrap(module: ModuleType, **wrappers: Function) -> None:
    """Each wrapper gets the function of its name, and then that function's arguments."""
    replace(module, **{name: _around(getattr(module, name), wrapper) for name, wrapper in wrappers.items()})


def wrap_method(owner: type, name: str, wrapper: Function) -> None:
    """The same for a method.

    Not for the `forward` of an `autograd.Function`, whose `apply` looks for keywords among its parameters.
    """
    setattr(owner, name, _around(getattr(owner, name), wrapper))


def _around(original: Function, wrapper: Function) -> Function:
    @wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    return call
