"""The rules that have been built on a set of sites, so that later layers need not build them again."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.sparse import _stamps
from driveops.sparse._rules import OVERFLOW, group_rules, strided_rules, submanifold_rules

Sizes = tuple[int, ...]


class Window(NamedTuple):
    kernel_size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    def output_shape(self, spatial_shape: Sequence[int]) -> list[int]:
        return [
            (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1
            for size, kernel_size, stride, padding, dilation in zip(spatial_shape, *self, strict=True)
        ]

    def is_pointwise(self) -> bool:
        return all(size == 1 for size in self.kernel_size + self.stride) and not any(self.padding)

    def is_dilated(self) -> bool:
        return any(min(axis) > 1 for axis in zip(self.kernel_size, self.dilation, strict=True))


class RuleSet:
    """A table of rules, and what convolutions derive from it once."""

    def __init__(self, table: Tensor, is_mirrored: bool = False) -> None:
        self.table = table
        self.is_mirrored = is_mirrored  # whether `table.flip(0)` is the inverse table
        self._needs_groups = _stamps.on_gpu(table) and table.shape[0] > 1
        self._grouped: Tensor | None = None

    def grouped(self) -> Tensor | None:
        if self._needs_groups and self._grouped is None:
            self._grouped = group_rules(self.table)
        return self._grouped


class Sites:
    """Its `coords` are never handed out, so nothing writes into them and the rules stay true."""

    padded = False
    is_captured = False  # then each run of a CUDA graph overwrites the coords
    overflows: tuple[Tensor, ...] = ()  # of each layer with a capacity that led to these sites
    _incoming: RuleSet | None = None  # of the strided layer that gave them

    def __init__(
        self,
        coords: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        padded: bool,
        are_checked: bool = False,
    ) -> None:
        self.coords, self.spatial_shape, self.batch_size = coords, tuple(spatial_shape), batch_size
        self.padded, self.are_checked = padded, are_checked
        self.is_captured = _stamps.current_queue(coords).is_captured
        self._built: dict[tuple[Any, ...], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": {}, "_incoming": None, "is_captured": False}

    def may_have_changed(self) -> bool:
        return self.is_captured and not _stamps.current_queue(self.coords).is_captured

    def hand_out(self) -> Tensor:
        """A copy of the coords for the user. A tensor that is built on it finds these sites again."""
        if not _stamps.is_plain(self.coords):
            return self.coords.clone()
        if self.may_have_changed():  # a graph's result, which follows its runs as the features do
            indices = self.coords.detach()
        else:
            with torch.inference_mode(False):  # whose tensors would not count writes
                indices = self.coords.clone()
        origin = _Origin(weakref.ref(self), _stamps.stamp_of(indices), True, self.padded, self.is_captured)
        _ORIGINS.set(indices, origin)
        return indices

    def remember_source(self, indices: Tensor) -> None:
        """The coords were copied from these. A graph's inputs and results change with each of its runs."""
        stamp = _stamps.stamp_of(indices) if _stamps.is_plain(indices) and _stamps.on_gpu(indices) else None
        origin = None if stamp is None else _ORIGINS.get(indices)
        if stamp is not None and not stamp.queue.is_captured and not (origin and origin.is_captured):
            _ORIGINS.set(indices, _Origin(weakref.ref(self), stamp, False, has_padding(indices), False))

    def submanifold(self, kernel_size: Sizes, dilation: Sizes) -> RuleSet:
        key = self._mode(), kernel_size, dilation
        rules: RuleSet | None = self._built.get(key)
        if rules is None:
            table = submanifold_rules(
                self.coords, self.spatial_shape, self.batch_size, kernel_size, dilation, padded=self.padded
            )
            rules = self._built[key] = RuleSet(table, is_mirrored=all(size % 2 for size in kernel_size))
        return rules

    def strided(self, window: Window, capacity: int | None) -> tuple["Sites", RuleSet]:
        """The output's sites, and the rules. Both are kept only while a tensor is on those sites, or an
        input that outlives its forward pass would hold the rules of every later stage."""
        if window.is_pointwise():  # which keeps its rows' order, since models add them to others
            return self, self.submanifold(window.kernel_size, window.dilation)
        key, is_compiling = (self._mode(), *window, capacity), torch.compiler.is_compiling()
        known = self._built.get(key)
        outputs: Sites | None = known if known is None or is_compiling else known()
        if outputs is not None and outputs._incoming is not None:
            return outputs, outputs._incoming
        coords, table = strided_rules(
            self.coords, self.spatial_shape, self.batch_size, *window, padded=self.padded, capacity=capacity
        )
        shape = window.output_shape(self.spatial_shape)
        outputs = Sites(coords, shape, self.batch_size, padded=capacity is not None, are_checked=True)
        outputs.overflows = (*self.overflows, table[0, 0] == OVERFLOW) if outputs.padded else self.overflows
        outputs._incoming = rules = RuleSet(table)
        self._built[key] = outputs if is_compiling else weakref.ref(outputs)
        return outputs, rules

    def _mode(self) -> tuple[Any, ...]:
        """Of the rules that may be used now. Autograd cannot save those of inference mode."""
        if torch.compiler.is_compiling():
            return ()
        return torch.is_inference_mode_enabled(), _stamps.current_queue(self.coords)


class Step(NamedTuple):
    """What a strided layer did, for an inverse convolution to undo."""

    inputs: Sites
    outputs: Sites
    rules: Tensor
    kernel_size: Sizes


class _Origin(NamedTuple):
    sites: "weakref.ref[Sites]"  # indices alone must not keep rules alive
    stamp: _stamps.Stamp | None
    is_handed_out: bool
    padded: bool
    is_captured: bool


_ORIGINS = _stamps.ByIdentity[_Origin]()


def known_sites(indices: Tensor, own: Sites | None) -> Sites | None:
    """Those that have these indices, if any: `own`, or the ones that handed them out. On a GPU that is by
    their stamp, so what comes of them must go through `spoil_unless_equal`."""
    if not _stamps.is_plain(indices):
        return None
    origin = _ORIGINS.get(indices)
    sites = origin.sites() if origin is not None and origin.is_handed_out else None
    sites = sites or own
    if sites is None:
        return None
    if _stamps.on_gpu(indices):
        stamp = origin.stamp if origin is not None and origin.sites() is sites else None
        is_same = stamp is not None and stamp == _stamps.stamp_of(indices)
    else:
        coords = sites.coords
        are_readable = type(coords) is Tensor and indices.is_cpu and coords.is_cpu
        is_same = are_readable and indices.dtype == coords.dtype and torch.equal(indices, coords)
    return sites if is_same else None


def has_padding(indices: Tensor) -> bool:
    """Whether a padded tensor handed them out."""
    origin = _ORIGINS.get(indices) if _stamps.is_plain(indices) else None
    return origin is not None and origin.padded
