"""Gives the error of a failed call its Python type. torch raises RuntimeError whatever the cause."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._native import ErrorKind, take_last_error
from driveops._schema import Schema

_TYPES = {ErrorKind.INVALID_ARGUMENT: ValueError, ErrorKind.OUT_OF_MEMORY: torch.OutOfMemoryError}
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def typed_error(schema: Schema, arguments: Sequence[Any], error: Exception) -> Exception | None:
    """What to raise in place of `error`, if anything."""
    kind, message = take_last_error()
    given = list(zip(schema.arguments, arguments, strict=False))
    # torch lets None pass for a tensor, and the call then fails in ways that do not name it.
    for declared, argument in given:
        if argument is None and not declared.type.endswith("?"):
            name = schema.name.removeprefix("_")  # as in `driveops.grad`
            return ValueError(f"{name}: {declared.name} must be a {declared.python_type}, got None")
    # The last error may be an older one, from a graph that called an operator without passing through here.
    if kind is not None and message in str(error):
        return _TYPES[kind](str(error)) if kind in _TYPES else None
    # The core was not reached. If torch refused an argument, its message names it.
    fit = all(argument is None or _converts(argument, declared.type) for declared, argument in given)
    return None if fit else ValueError(str(error))


def _converts(value: Any, schema_type: str) -> bool:
    """Whether torch takes this value for an argument of this type."""
    element, is_list, _ = schema_type.removesuffix("?").partition("[")
    try:
        if is_list:
            takes_container = element != "float" or isinstance(value, list | tuple)
            return takes_container and all(_converts(each, element) for each in value)
        if element == "Tensor":
            return isinstance(value, Tensor)
        if isinstance(value, _SYMBOLS):
            return True
        if isinstance(value, Tensor):  # which may be fake, and so cannot be read
            is_number = value.numel() == 1 and not value.is_meta
            return is_number and not (element == "SymInt" and value.is_floating_point())
        if element == "float":
            value.__float__()
        elif element == "bool":
            value.__bool__()
        else:
            return -(2**63) <= operator.index(value) < 2**63
    except (AttributeError, OverflowError, TypeError, ValueError):
        return False
    return True
