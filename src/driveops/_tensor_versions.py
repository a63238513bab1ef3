"""Tells whether a tensor has changed without reading it, which would synchronize with its GPU.

torch's version counter shows every in-place operation. It misses writes through `.data`, by NumPy, by another
library's kernel and by the replay of a CUDA graph.
"""

import weakref
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from driveops._other_devices import IS_ROCM
from driveops._torch_internals import (
    are_functorch_transforms_active,
    current_raw_stream,
    is_tracing,
    version_counter,
)

Value = TypeVar("Value")


class WeakTensorDict(Generic[Value]):
    """Keyed by the identity of tensors, for as long as they live. torch's own takes ten times as long."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Value, object]] = {}

    def get(self, tensor: Tensor) -> Value | None:
        entry = self._entries.get(id(tensor))
        return None if entry is None else entry[0]

    def set(self, tensor: Tensor, value: Value) -> None:
        entries, key = self._entries, id(tensor)
        entries[key] = value, weakref.ref(tensor, lambda _: entries.pop(key, None))


class StreamState(NamedTuple):
    """Where a GPU's work goes. What one stream builds is not for another: it may not have run yet."""

    stream: int = 0
    is_captured: bool = False  # in a CUDA graph, whose replays overwrite its results without a new version


class TensorVersion(NamedTuple):
    counter: int
    address: int
    stream: StreamState


_HOST = StreamState()


def stream_state(tensor: Tensor) -> StreamState:
    if not tensor.is_cuda or not is_plain(tensor):
        return _HOST
    return StreamState(current_raw_stream(tensor.get_device()), torch.cuda.is_current_stream_capturing())


def on_gpu(tensor: Tensor) -> bool:
    """Whether the CUDA kernels take it."""
    return tensor.is_cuda and not IS_ROCM


def is_plain(tensor: Tensor) -> bool:
    """Whether it has memory and an identity that last beyond this call."""
    return type(tensor) is Tensor and not (
        torch.compiler.is_compiling() or are_functorch_transforms_active() or is_tracing()
    )


def version_of(tensor: Tensor) -> TensorVersion | None:
    """Of a plain tensor. None if it has no version counter."""
    counter = None if tensor.is_inference() else version_counter(tensor)
    return None if counter is None else TensorVersion(counter, tensor.data_ptr(), stream_state(tensor))


def gpu_version_of(tensor: Tensor) -> TensorVersion | None:
    """None unless it is a plain tensor on a GPU."""
    return version_of(tensor) if is_plain(tensor) and on_gpu(tensor) else None
