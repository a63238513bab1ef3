"""UniAD's metrics derive from those of PyTorch Lightning 1.2, which later versions dropped."""

import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_NAME = "pkg_resources"


@contextmanager
def without_pkg_resources(package: ModuleType) -> Iterator[None]:
    """It only names an error that nothing then raises, and declares a namespace that no one shares."""
    if _NAME in sys.modules or importlib.util.find_spec(_NAME) or _NAME not in inspect.getsource(package):
        yield
        return
    module = sys.modules[_NAME] = ModuleType(_NAME, "What PyTorch Lightning 1.2 takes from it.")
    vars(module).update(DistributionNotFound=ModuleNotFoundError, declare_namespace=lambda name: None)
    try:
        yield
    finally:
        del sys.modules[_NAME]
