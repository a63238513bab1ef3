"""Patches that hide a stand-in from a library's probe.

A module that has been imported answers later imports by itself, so no condition would see those.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType

from driveops.compat._children import forced_packages


@contextmanager
def _hidden(name: str, probing: ModuleType) -> Iterator[None]:
    """Meanwhile, an import of the stand-in asks its condition again."""
    module = sys.modules[name]
    if name not in forced_packages():
        del sys.modules[name]
    try:
        yield
    finally:
        sys.modules[name] = module


hide_spconv = partial(_hidden, "spconv")
hide_torch_cluster = partial(_hidden, "torch_cluster")
hide_torch_scatter = partial(_hidden, "torch_scatter")
