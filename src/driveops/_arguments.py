"""Turns Python's spellings of arguments into the schemas' types. The core checks ranges and shapes."""

from collections.abc import Sequence
from operator import index
from typing import Any

import torch

REDUCTIONS = ("max", "mean")  # in the order of the core's numbers
_INTEGERS = int, torch.SymInt


def repeated(value: Any, count: int) -> Sequence[int]:
    """A size as it is given, or `count` times if it is a single number."""
    # NumPy's integers and 0-dim tensors have an `ndim` of 0.
    is_single = isinstance(value, _INTEGERS) or getattr(value, "ndim", None) == 0
    return (value,) * count if is_single else value


def as_ints(operator: str, argument: str, values: Any) -> list[Any]:
    """Python integers, for sizes that are kept and compared. Configs hold them in arrays and tensors."""
    try:
        return [value if isinstance(value, _INTEGERS) else index(value) for value in values]
    except TypeError:
        raise ValueError(f"{operator}: {argument} must be of integers, got {values!r}") from None


def limit(value: int | None) -> int:
    """Schemas take -1 for no limit."""
    return -1 if value is None else value


def choice(operator: str, argument: str, value: str, names: tuple[str, ...]) -> int:
    """The index of a named option. Schemas take integers, because a `str` leaks in torch's stable ABI."""
    if value not in names:
        raise ValueError(f"{operator}: {argument} must be one of {names}, got {value!r}")
    return names.index(value)


def as_floats(values: Any) -> Sequence[float]:
    """Python numbers, since configs often hold ranges in arrays and tensors."""
    return values.tolist() if hasattr(values, "tolist") else values  # type: ignore[no-any-return]
