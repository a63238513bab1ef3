"""Each operator in plain torch, with the same signature: its definition, and the oracle of the tests.

They check only the names of options, and compute in the dtype of their inputs. Give them float64.
"""

import importlib as _importlib
import inspect as _inspect
import pkgutil as _pkgutil
from typing import TYPE_CHECKING as _TYPE_CHECKING


def _find_references() -> dict[str, object]:
    """The public functions that the modules of this folder define. Shared helpers are in `_common/`."""
    names = [module.name for module in _pkgutil.iter_modules(__path__) if not module.ispkg]  # noqa: F405
    return {
        name: function
        for module in (_importlib.import_module(f"{__name__}.{each}") for each in names)
        for name, function in _inspect.getmembers(module, _inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }


_REFERENCES = _find_references()
globals().update(_REFERENCES)

if _TYPE_CHECKING:  # a type checker takes the signatures from the operators
    from driveops import *  # noqa: F403

__all__ = sorted(_REFERENCES)
