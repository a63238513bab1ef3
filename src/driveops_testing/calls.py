"""Counts what would keep a GPU idle, on any device: calls that launch kernels, and waits for a value."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_TAGS_OF_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = {"aten.index", "aten.index_put", "aten.index_put_"}
_SIZED_BY_DATA = {
    f"driveops.{name}" for name in ("cube_pairs", "radius_pairs", "voxelize", "voxelize_dynamic")
}
_DOWNLOADS = {"cpu", "tolist"}
_ALIASES = {"aten._unsafe_view", "aten.lift_fresh"}  # views, whatever their schemas say


@dataclass
class Calls:
    """Each `Counter` has `total()`. Its keys are pairs of the calling Python function and the operator."""

    calls: Counter[tuple[str, str]] = field(default_factory=Counter)
    waits: Counter[tuple[str, str]] = field(default_factory=Counter)


@contextmanager
def counted_calls() -> Iterator[Calls]:
    """Calls are torch's operators and ours, except views. A call of ours is one, whatever it does inside.

    A wait is a value or a size that the host reads from a tensor, as in `.item()`, `.cpu()`, `nonzero` or a
    boolean index, or an upload that blocks, as in `new_tensor` or a list index. Reading a tensor counts
    wherever it is, and `.to(device)` does not, so that the counts are the same on every device.
    """
    counts = Calls()
    with _Transfers(counts), _Operators(counts):
        yield counts


class _Operators(TorchDispatchMode):
    def __init__(self, counts: Calls) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._counts = counts

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = str(func.overloadpacket)
        if not func.is_view and name not in _ALIASES and torch.Tag.inplace_view not in func.tags:
            self._counts.calls[_caller(), name] += 1
        if _waits(func, name, args):
            self._counts.waits[_caller(), name] += 1
        return func(*args, **(kwargs or {}))


class _Transfers(TorchFunctionMode):
    """These make no operator's call on the CPU."""

    def __init__(self, counts: Calls) -> None:
        super().__init__()
        self._counts = counts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _DOWNLOADS or _uploads(name, args, kwargs):
            self._counts.waits[_caller(), name] += 1
        return func(*args, **kwargs)


def _uploads(name: str, args: Any, kwargs: Any) -> bool:
    """Whether the call makes a tensor on the device from the host's numbers."""
    if name in ("tensor", "as_tensor"):
        return bool(kwargs.get("device")) and not isinstance(args[0], torch.Tensor)
    if name in ("__getitem__", "__setitem__"):
        return any(isinstance(each, list) for each in (args[1] if isinstance(args[1], tuple) else args[1:2]))
    return name in ("new", "new_tensor") and len(args) == 2 and not isinstance(args[1], int | torch.Tensor)


def _waits(func: Any, name: str, args: Any) -> bool:
    if name in _INDEXING:
        return _reads_a_mask(name, args)
    if func.namespace != "driveops":
        return bool(_TAGS_OF_WAITS.intersection(func.tags))
    # Ours wait for the size of a result, unless it is padded or has a capacity.
    parameters = func._schema.arguments
    values = {each.name: each.default_value for each in parameters}
    values |= {each.name: value for each, value in zip(parameters, args, strict=False)}
    if "capacity" in values:
        return bool(values["capacity"] < 0)
    return name in _SIZED_BY_DATA and not values["padded"]


def _reads_a_mask(name: str, args: Any) -> bool:
    """A scalar that is put through one mask is a `masked_fill`."""
    indices = [index for index in tree_leaves(args[1]) if index is not None]
    is_fill = name != "aten.index" and args[2].numel() == 1 and len(indices) == 1
    return not is_fill and any(index.dtype in (torch.bool, torch.uint8) for index in indices)


def _caller() -> str:
    frame = sys._getframe(2)
    while frame.f_back and (
        frame.f_globals is globals() or frame.f_globals.get("__name__", "").partition(".")[0] == "torch"
    ):
        frame = frame.f_back
    return f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"
