"""A set of active sites with a cache of its rulebooks, so that later layers need not build them again."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops import _tensor_versions as versions
from driveops.sparse._graph_checks import assume_rows_in_onnx
from driveops.sparse._rulebook import Rulebook
from driveops.sparse._rules import OVERFLOW, strided_rules, submanifold_rules, transposed_rules
from driveops.sparse._window import Sizes, Window


class Sites:
    """Users only get copies of its `coords`, so nothing writes into them and the rulebooks stay valid."""

    padded = False
    is_captured = False  # then each run of a CUDA graph overwrites the coords
    source: Tensor | None = None  # in a graph, which cannot compare coords: the indices that they copy
    overflows: tuple[Tensor, ...] = ()  # of each layer with a capacity that led to these sites
    _incoming: Rulebook | None = None  # of the strided layer that gave them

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
        self.is_captured = versions.stream_state(coords).is_captured
        self._built: dict[tuple[Any, ...], Any] = {}
        assume_rows_in_onnx(coords)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": {}, "_incoming": None, "is_captured": False}

    def may_have_changed(self) -> bool:
        return self.is_captured and not versions.stream_state(self.coords).is_captured

    def hand_out(self) -> Tensor:
        """A copy of the coords for the user. A tensor that is built on it finds these sites again."""
        if not versions.is_plain(self.coords):
            return self.coords.clone()
        if self.may_have_changed():  # a graph's result, which follows its runs as the features do
            indices = self.coords.detach()
        else:
            with torch.inference_mode(False):  # inference tensors have no version counter
                indices = self.coords.clone()
        origin = _Origin(weakref.ref(self), versions.version_of(indices), True, self.padded, self.is_captured)
        _ORIGINS.set(indices, origin)
        return indices

    def remember_source(self, indices: Tensor) -> None:
        """The coords were copied from these. A graph's inputs and results change with each of its runs."""
        version = versions.gpu_version_of(indices)
        origin = None if version is None else _ORIGINS.get(indices)
        if version is not None and not version.stream.is_captured and not (origin and origin.is_captured):
            _ORIGINS.set(indices, _Origin(weakref.ref(self), version, False, has_padding(indices), False))

    def submanifold(self, kernel_size: Sizes, dilation: Sizes) -> Rulebook:
        key = self._mode(), kernel_size, dilation
        rules: Rulebook | None = self._built.get(key)
        if rules is None:
            table = submanifold_rules(
                self.coords, self.spatial_shape, self.batch_size, kernel_size, dilation, padded=self.padded
            )
            rules = self._built[key] = Rulebook(table, mirrored=all(size % 2 for size in kernel_size))
        return rules

    def strided(
        self, window: Window, capacity: int | None, output_padding: Sizes | None = None
    ) -> tuple["Sites", Rulebook]:
        """The output's sites, and the rules. Both are kept only while a tensor is on those sites, or an
        input that outlives its forward pass would hold the rules of every later stage. With an
        `output_padding` the layer is a transposed one."""
        # A pointwise layer keeps its rows' order, since models add them to others.
        if window.is_pointwise() and not any(output_padding or ()):
            return self, self.submanifold(window.kernel_size, window.dilation)
        key, is_compiling = (self._mode(), *window, capacity, output_padding), torch.compiler.is_compiling()
        known = self._built.get(key)
        outputs: Sites | None = known if known is None or is_compiling else known()
        if outputs is not None and outputs._incoming is not None:
            return outputs, outputs._incoming
        grid = self.coords, self.spatial_shape, self.batch_size
        if output_padding is None:
            coords, table = strided_rules(*grid, *window, padded=self.padded, capacity=capacity)
            shape = window.output_shape(self.spatial_shape)
        else:
            coords, table = transposed_rules(
                *grid, *window, output_padding=output_padding, padded=self.padded, capacity=capacity
            )
            shape = window.transposed_shape(self.spatial_shape, output_padding)
        outputs = Sites(coords, shape, self.batch_size, padded=capacity is not None, are_checked=True)
        outputs.overflows = (*self.overflows, table[0, 0] == OVERFLOW) if outputs.padded else self.overflows
        outputs._incoming = rules = Rulebook(table)
        self._built[key] = outputs if is_compiling else weakref.ref(outputs)
        return outputs, rules

    def _mode(self) -> tuple[Any, ...]:
        """Of the rules that may be used now. Autograd cannot save those of inference mode."""
        if torch.compiler.is_compiling():
            return ()
        return torch.is_inference_mode_enabled(), versions.stream_state(self.coords)


class Step(NamedTuple):
    """A value of `indice_dict`: what a layer did, for an inverse convolution to undo."""

    inputs: Sites
    outputs: Sites
    rules: Tensor
    kernel_size: Sizes

    def keeps_sites(self) -> bool:
        return self.inputs is self.outputs


class _Origin(NamedTuple):
    sites: "weakref.ref[Sites]"  # indices alone must not keep rules alive
    version: versions.TensorVersion | None
    is_handed_out: bool
    padded: bool
    is_captured: bool


_ORIGINS = versions.WeakTensorDict[_Origin]()


def known_sites(indices: Tensor, own: Sites | None) -> Sites | None:
    """Those that have these indices, if any: `own`, or the ones that handed them out. On a GPU that is by
    their version, so results must go through `poison_unless_equal`."""
    if not versions.is_plain(indices):
        return None
    origin = _ORIGINS.get(indices)
    sites = origin.sites() if origin is not None and origin.is_handed_out else None
    sites = sites or own
    if sites is None:
        return None
    if versions.on_gpu(indices):
        version = origin.version if origin is not None and origin.sites() is sites else None
        is_same = version is not None and version == versions.version_of(indices)
    else:
        coords = sites.coords
        are_readable = type(coords) is Tensor and not indices.is_meta and indices.device == coords.device
        is_same = are_readable and indices.dtype == coords.dtype and torch.equal(indices, coords)
    return sites if is_same else None


def has_padding(indices: Tensor) -> bool:
    """Whether a padded tensor handed them out."""
    origin = _ORIGINS.get(indices) if versions.is_plain(indices) else None
    return origin is not None and origin.padded
