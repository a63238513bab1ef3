"""A module that has been imported answers later imports by itself, so no condition sees those."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType


@contextmanager
def hidden(name: str) -> Iterator[None]:
    """Meanwhile, an import of this stand-in asks its condition again."""
    module = sys.modules.pop(name)
    try:
        yield
    finally:
        sys.modules[name] = module


def hide_torch_scatter(_: ModuleType) -> AbstractContextManager[None]:
    return hidden("torch_scatter")
