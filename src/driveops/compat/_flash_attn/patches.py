import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from driveops.compat._children import forced_packages


@contextmanager
def unload_afterwards(_: ModuleType) -> Iterator[None]:
    """The module keeps what it has imported, and each later import or probe asks the condition again."""
    try:
        yield
    finally:
        if "flash_attn" not in forced_packages():
            for name in [name for name in sys.modules if name.partition(".")[0] == "flash_attn"]:
                del sys.modules[name]
