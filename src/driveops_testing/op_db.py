"""Finds the records in `operators/`."""

import importlib
import pkgutil

from driveops_testing import operators
from driveops_testing.opinfo import OpInfo


def _records_of(name: str) -> list[OpInfo]:
    """A module's `OP`, and then its variants."""
    module = importlib.import_module(f"{operators.__name__}.{name}")
    first = getattr(module, "OP", None)
    if not isinstance(first, OpInfo) or first.name != name:
        raise TypeError(f'{module.__name__} must define OP = OpInfo("{name}", ...)')
    records = (value for value in vars(module).values() if isinstance(value, OpInfo))
    return [first, *(op for op in records if op.name == name and op.variant_test_name)]


# Every record, variants included, in alphabetical order.
OP_DB = [op for module in pkgutil.iter_modules(operators.__path__) for op in _records_of(module.name)]
# Each operator's first record, by name.
OPERATORS = {op.name: op for op in OP_DB if not op.variant_test_name}
