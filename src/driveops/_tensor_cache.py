"""Caches of values that were derived from tensors."""

from typing import Generic, TypeVar, cast

from torch import Tensor

from driveops._tensor_versions import TensorVersion, WeakTensorDict, gpu_version_of
from driveops._torch_internals import version_counter

Value = TypeVar("Value")


class TensorCache(Generic[Value]):
    """Maps tensors to values that were derived from them, until a tensor is freed or written into.

    An adapter can use it to attach driveops' data to a tensor that another library's interface passes around.
    Keys are compared by identity, and a lookup does not synchronize with a GPU. A value must not refer to its
    key, or neither is ever freed. Do not use it while a graph is traced, which would keep values as
    constants.

    It goes by torch's version counter. So it misses writes through `.data`, by NumPy, by another library's
    kernel and by the replay of a CUDA graph, and it stores nothing for an inference tensor.

    Example:
        >>> import torch
        >>> cache, pairs = TensorCache(), torch.zeros(2)
        >>> cache.set(pairs, "derived")
        >>> cache.get(pairs), cache.get(pairs.clone()), cache.get(pairs.add_(1))
        ('derived', None, None)
    """

    def __init__(self) -> None:
        self._entries = WeakTensorDict[tuple[Value, int | None, list[tuple[Tensor, int | None]]]]()

    def get(self, key: Tensor) -> Value | None:
        """The value for this tensor, or None if there is none or it is out of date."""
        entry = self._entries.get(key)
        if entry is None or entry[1] != version_counter(key):
            return None
        for tensor, version in entry[2]:
            if version != version_counter(tensor):
                return None
        return entry[0]

    def set(self, key: Tensor, value: Value, *dependencies: Tensor) -> None:
        """Stores a value. A write into one of the `dependencies`, which it keeps alive, also ends it."""
        if key.is_inference() or any(map(Tensor.is_inference, dependencies)):
            return
        if (version := version_counter(key)) is not None:
            self._entries.set(key, (value, version, [(each, version_counter(each)) for each in dependencies]))


_INTEGERS = WeakTensorDict[tuple[TensorVersion, int]]()


def cached_int(tensor: Tensor) -> int:
    """The value of a one-element tensor, truncated to an integer. A GPU is read once for each value.

    Models pass sizes on the GPU to every layer, and each `int(tensor)` would synchronize. Like `TensorCache`,
    it misses the writes that torch's version counter does not show. Other tensors are read on every call.

    Example:
        >>> import torch
        >>> cached_int(torch.tensor(2.5))
        2
    """
    version = gpu_version_of(tensor)
    known = _INTEGERS.get(tensor) if version else None
    if known is not None and known[0] == version:
        return known[1]
    value = cast(int, tensor.long().item())
    if version:
        _INTEGERS.set(tensor, (version, value))
    return value
