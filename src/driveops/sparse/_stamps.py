"""How layers on a GPU know that indices are unchanged, where comparing them would wait.

A stamp shows every write that torch counts. For the others, such as those through `.data` or by another
library's kernel, `spoil_unless_equal` compares on the GPU, and makes a result of stale rules NaN.
"""

import weakref
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from driveops._operator import define_operator
from driveops._torch_internals import (
    are_functorch_transforms_active,
    current_raw_stream,
    is_tracing,
    write_count,
)

Value = TypeVar("Value")


class ByIdentity(Generic[Value]):
    """A value for each of some tensors, for as long as that lives. torch's own takes ten times as long."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Value, object]] = {}

    def get(self, tensor: Tensor) -> Value | None:
        entry = self._entries.get(id(tensor))
        return None if entry is None else entry[0]

    def set(self, tensor: Tensor, value: Value) -> None:
        entries, key = self._entries, id(tensor)
        entries[key] = value, weakref.ref(tensor, lambda _: entries.pop(key, None))


class Queue(NamedTuple):
    """Where a GPU's work goes. What one queue builds is not for another: it may not have run yet."""

    stream: int = 0
    is_captured: bool = False  # as a CUDA graph, each run of which overwrites its results without a count


class Stamp(NamedTuple):
    version: int
    address: int
    queue: Queue


_HOST = Queue()


def current_queue(tensor: Tensor) -> Queue:
    if not tensor.is_cuda or not is_plain(tensor):
        return _HOST
    return Queue(current_raw_stream(tensor.get_device()), torch.cuda.is_current_stream_capturing())


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def is_plain(tensor: Tensor) -> bool:
    """Whether it has memory and an identity that last beyond this call."""
    return type(tensor) is Tensor and not (
        torch.compiler.is_compiling() or are_functorch_transforms_active() or is_tracing()
    )


def stamp_of(indices: Tensor) -> Stamp | None:
    """Of a plain tensor. None if torch does not count its writes."""
    version = None if indices.is_inference() else write_count(indices)
    return None if version is None else Stamp(version, indices.data_ptr(), current_queue(indices))


def _fake_spoil(*arguments: Any) -> None:
    pass


spoil_unless_equal = define_operator(
    "_spoil_unless_equal(Tensor indices, Tensor coords, Tensor(a!)[] targets) -> ()", _fake_spoil
)
