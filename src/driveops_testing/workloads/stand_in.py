"""driveops' stand-in for spconv, in a process that may also have the real one."""

import importlib
from types import SimpleNamespace

from driveops.compat._spconv.record import ECOSYSTEM


def spconv_stand_in() -> SimpleNamespace:
    """The names of all its modules together."""
    return SimpleNamespace(
        **{
            name: getattr(importlib.import_module(source), name)
            for package in ECOSYSTEM.packages
            for source, modules in package.exports.items()
            for name in " ".join(modules.values()).split()
        }
    )
