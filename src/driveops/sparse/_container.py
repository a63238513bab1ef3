"""Makes the tensors in a sparse tensor visible to DDP, FSDP, `torch.export` and `torch.func`.

Some of them look only into pytrees, and others only into dataclasses, so a sparse tensor is both.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import torch

from driveops._torch_internals import has_static_value, is_exporting, torch_private

Attributes = dict[str, Any]


class _Caches:
    """For these very indices. They are no part of the structure, so they equal any others, and None."""

    def __init__(self, indices: Any, values: Attributes) -> None:
        self.indices, self.values = indices, values

    def __eq__(self, other: object) -> bool:
        return other is None or isinstance(other, _Caches)

    def __hash__(self) -> int:
        return hash(None)


# The children's names, the other attributes, and the caches. A strict export needs plain tuples here.
_Context = tuple[tuple[str, ...], tuple[tuple[str, Any], ...], _Caches | None]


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
        return all(isinstance(each, int) and _is_constant(each) for each in value)
    if isinstance(value, int) and torch.compiler.is_dynamo_compiling():
        return has_static_value(value)
    return value is None or isinstance(value, int | float | str)


def register_tensor_class(
    cls: Any,
    *,
    fields: Sequence[str],
    read: Callable[[Any], Attributes],
    caches: Callable[[], Attributes] = dict,
    hidden: Sequence[str] = (),
    name: str | None = None,
) -> None:
    """Lets DDP, FSDP, `torch.export` and `torch.func` find the tensors in another library's sparse tensor.

    It turns the class into a dataclass and a pytree node, in place. Call it once for each class, subclasses
    included. Attributes that users add to an instance go wherever it does. `SparseConvTensor` and its
    subclasses are already registered.

    Args:
        cls: a class whose instances have a `__dict__`.
        fields: the names of its public attributes, with `"indices"` among them.
        read: returns an instance's fields by name. None, numbers, strings and lists of integers become
            constants of the pytree, and the others its children.
        caches: returns, by name, the initial values of the attributes that hold only for the same `indices`,
            such as rulebooks. A copy with other indices gets these values.
        hidden: the names of other attributes that are no part of the pytree.
        name: under which exported programs store the class. Default: its module and qualified name.

    Example:
        >>> class Voxels:
        ...     def __init__(self, features, indices):
        ...         self.features, self.indices = features, indices
        >>> register_tensor_class(Voxels, fields=("features", "indices"), read=vars)
        >>> voxels = Voxels(torch.ones(1, 1), torch.tensor([[0, 1]]))
        >>> dataclasses.replace(voxels, features=voxels.features.half()).indices.tolist()
        [[0, 1]]
    """
    name = name or f"{cls.__module__}.{cls.__qualname__}"
    own = *fields, *caches(), *hidden

    def extras(tensor: Any) -> Attributes:
        if torch.compiler.is_dynamo_compiling():  # torch 2.10's cannot read `__dict__`
            return {}
        return {key: value for key, value in vars(tensor).items() if key not in own}

    _as_dataclass(cls, fields, extras)
    _as_pytree(cls, name, lambda tensor: {**read(tensor), **extras(tensor)}, caches)


def _assign(tensor: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        setattr(tensor, key, value)


def _as_dataclass(cls: Any, fields: Sequence[str], extras: Callable[[Any], Attributes]) -> None:
    """FSDP copies with `dataclasses.replace`, which calls the class with its fields. A subclass may take
    other arguments, so such a call goes past `__init__`. The tensor that is being copied comes as `_like`."""
    initialize = cls.__init__

    @wraps(initialize)
    def init(self: Any, *arguments: Any, _like: Any = None, **keywords: Any) -> None:
        if _like is None:
            initialize(self, *arguments, **keywords)
        else:
            vars(self).update(vars(_like))
            _assign(self, keywords)

    declared = [(key, Any) for key in (*fields, "_extras")]
    model = dataclasses.make_dataclass("Fields", [*declared, ("_like", dataclasses.InitVar, None)], eq=False)
    cls.__init__, cls._extras, cls._like = init, property(extras, _assign), property(lambda self: self)
    for key in "__dataclass_fields__", "__dataclass_params__":
        setattr(cls, key, getattr(model, key))


def _as_pytree(
    cls: type, name: str, read: Callable[[Any], Attributes], caches: Callable[[], Attributes]
) -> None:
    register = torch_private("utils._pytree.register_pytree_node")
    key_of = torch_private("utils._pytree.GetAttrKey")
    if register is None or key_of is None:
        return

    def flatten(tensor: Any) -> tuple[list[Any], _Context]:
        attributes = read(tensor)
        names = tuple(key for key, value in attributes.items() if not _is_constant(value))
        constants = tuple((key, _frozen(value)) for key, value in attributes.items() if key not in names)
        kept = None
        if not is_exporting():
            kept = _Caches(attributes["indices"], {key: getattr(tensor, key) for key in caches()})
        return [attributes[key] for key in names], (names, constants, kept)

    def flatten_with_keys(tensor: Any) -> tuple[list[Any], _Context]:
        children, context = flatten(tensor)
        return [(key_of(key), child) for key, child in zip(context[0], children, strict=True)], context

    def unflatten(children: Any, context: _Context) -> Any:
        """It checks nothing, since leaves can be anything."""
        names, constants, kept = context
        attributes = dict(zip(names, children, strict=True))
        for key, value in constants:
            attributes[key] = list(value) if isinstance(value, tuple) else value
        tensor: Any = object.__new__(cls)
        _assign(
            tensor, kept.values if kept is not None and attributes["indices"] is kept.indices else caches()
        )
        _assign(tensor, attributes)
        return tensor

    register(
        cls,
        flatten,
        unflatten,
        serialized_type_name=name,
        to_dumpable_context=_dump,
        from_dumpable_context=_load,
        flatten_with_keys_fn=flatten_with_keys,
    )
