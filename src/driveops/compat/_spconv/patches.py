import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from driveops.compat._children import forced_packages


@contextmanager
def hide_the_stand_in(probing: ModuleType) -> Iterator[None]:
    """No condition is asked about a module that the program has imported already."""
    stand_in = sys.modules["spconv"]
    if "spconv" not in forced_packages():
        del sys.modules["spconv"]
    try:
        yield
    finally:
        sys.modules["spconv"] = stand_in
