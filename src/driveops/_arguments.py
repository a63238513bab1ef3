"""Turns Python's spellings of arguments into the schemas' types. Ranges and shapes are checked in the core."""

from collections.abc import Sequence

import torch

_INTEGERS = (int, torch.SymInt)


def pair(value: int | Sequence[int]) -> Sequence[int]:
    return (value, value) if isinstance(value, _INTEGERS) else value


def choice(operator: str, argument: str, value: str, names: tuple[str, ...]) -> int:
    """The number of a named option. Schemas take numbers, because a `str` leaks in torch's stable ABI."""
    if value not in names:
        raise ValueError(f"{operator}: {argument} must be one of {names}, got {value!r}")
    return names.index(value)
