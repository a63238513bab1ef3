"""Reuses what was built on a tensor of indices. The GPU catches writes that the version counter misses."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops import _tensor_versions as versions
from driveops._operator import define_operator
from driveops._torch_internals import is_tracing
from driveops.sparse._rulebook import Rulebook


class _Entry(NamedTuple):
    coords: Tensor  # a private copy of the indices
    version: versions.TensorVersion | None
    values: dict[Any, Any]


class IndicesCache:
    """Holds what was built on tensors of indices, such as rulebooks, while they live and keep their values.

    It is for the layers of another library, whose sparse tensor has no place for them. The CPU compares the
    indices with a copy. On CUDA that would synchronize, so the cache goes by torch's version counter and the
    stream. Call `poison_if_stale` after each hit, to catch the writes that the counter misses.

    Nothing is cached while a graph is traced. On CUDA, nothing is cached in a CUDA graph or for an inference
    tensor either.

    Example:
        >>> cache, indices = IndicesCache(), torch.tensor([[0, 1], [0, 2]])
        >>> cache.lookup(indices)["kernel of 3"] = "rules"
        >>> cache.lookup(indices), cache.lookup(indices.add_(1))
        ({'kernel of 3': 'rules'}, {})
    """

    def __init__(self) -> None:
        self._entries = versions.WeakTensorDict[_Entry]()

    def lookup(self, indices: Tensor) -> dict[Any, Any]:
        """A dictionary to read and fill. It is empty if these indices are new or have changed.

        Its values must not refer to `indices`, or neither is ever freed.
        """
        if torch.compiler.is_compiling() or is_tracing():
            return {}
        entry, version = self._entries.get(indices), None
        if versions.on_gpu(indices):
            version = versions.gpu_version_of(indices)
            if version is None or version.stream.is_captured:
                return {}
            if entry is not None and entry.version == version:
                return entry.values
        elif entry is not None and torch.equal(entry.coords, indices):
            return entry.values
        entry = _Entry(indices.clone(), version, {})
        self._entries.set(indices, entry)
        return entry.values

    def poison_if_stale(self, indices: Tensor, *targets: Tensor | Rulebook) -> None:
        """Overwrites the targets if `indices` changed unnoticed before the last `lookup`.

        The GPU compares them in one launch, without synchronizing. On the CPU it does nothing.

        Args:
            targets: rulebooks, or contiguous tensors. Floating point is filled with NaN, and int32 with
                2^31 - 1, an entry of rules that gives NaN.
        """
        entry = self._entries.get(indices) if versions.on_gpu(indices) else None
        if entry is not None:
            tensors: list[Tensor] = []
            for target in targets:
                tensors += target._tables() if isinstance(target, Rulebook) else [target]
            poison_unless_equal(indices, entry.coords, tensors)


def _fake_poison(*arguments: Any) -> None:
    pass


poison_unless_equal = define_operator(
    "_spoil_unless_equal(Tensor indices, Tensor coords, Tensor(a!)[] targets) -> ()", _fake_poison
)
