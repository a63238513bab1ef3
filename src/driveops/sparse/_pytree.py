"""Shows the tensors in a sparse tensor to DDP, FSDP, `torch.export` and `torch.func`.

Some of them look only into pytrees, and others only into dataclasses, so a sparse tensor is both.
"""

import json
from collections.abc import Callable
from typing import Any

import torch

from driveops._torch_internals import has_static_value, is_exporting, private

# A sparse tensor -> its attributes by name, and what the others cannot be rebuilt from, such as its rules.
Split = Callable[[Any], tuple[dict[str, Any], Any]]
# The attributes, and that remainder or None -> a sparse tensor. It checks nothing: leaves can be anything.
Join = Callable[[dict[str, Any], Any], Any]


class _Remainder:
    """It holds for these very indices. It is no part of the structure, so it equals any other, and None."""

    def __init__(self, indices: Any, value: Any) -> None:
        self.indices, self.value = indices, value

    def __eq__(self, other: object) -> bool:
        return other is None or isinstance(other, _Remainder)

    def __hash__(self) -> int:
        return hash(None)


# The children's names, the other attributes, and the remainder. A strict export needs plain tuples here.
_Context = tuple[tuple[str, ...], tuple[tuple[str, Any], ...], _Remainder | None]


def _dump(context: _Context) -> str:
    return json.dumps(context[:2])


def _load(text: str) -> _Context:
    names, constants = json.loads(text)
    return tuple(names), tuple((name, _frozen(value)) for name, value in constants), None


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _is_constant(value: Any) -> bool:
    """Sizes are children where a graph computes them."""
    if isinstance(value, list):
        return all(map(_is_constant, value))
    return isinstance(value, int) and (not torch.compiler.is_dynamo_compiling() or has_static_value(value))


def register_pytree(cls: type, name: str, split: Split, join: Join) -> None:
    """`name` stands for the class in stored programs."""
    register, key = private("utils._pytree.register_pytree_node"), private("utils._pytree.GetAttrKey")
    if register is None or key is None:
        return

    def flatten(tensor: Any) -> tuple[list[Any], _Context]:
        attributes, remainder = split(tensor)
        names = tuple(name for name, value in attributes.items() if not _is_constant(value))
        constants = tuple((name, _frozen(value)) for name, value in attributes.items() if name not in names)
        kept = None if is_exporting() else _Remainder(attributes["indices"], remainder)
        return [attributes[name] for name in names], (names, constants, kept)

    def flatten_with_keys(tensor: Any) -> tuple[list[Any], _Context]:
        children, context = flatten(tensor)
        return [(key(name), child) for name, child in zip(context[0], children, strict=True)], context

    def unflatten(children: Any, context: _Context) -> Any:
        names, constants, kept = context
        attributes = dict(zip(names, children, strict=True))
        for name, value in constants:
            attributes[name] = list(value) if isinstance(value, tuple) else value
        return join(
            attributes, kept.value if kept is not None and attributes["indices"] is kept.indices else None
        )

    register(
        cls,
        flatten,
        unflatten,
        serialized_type_name=name,
        to_dumpable_context=_dump,
        from_dumpable_context=_load,
        flatten_with_keys_fn=flatten_with_keys,
    )
