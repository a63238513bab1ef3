"""Converts checkpoints between libraries, and refuses those that would give other results."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from driveops._arguments import choice
from driveops.sparse._convolutions import SparseConvolution
from driveops.sparse._layouts import LAYOUTS, NATIVE, permute_layout
from driveops.sparse._weight_marker import MARKER, has_marker, has_weight

Layers = Mapping[str, SparseConvolution]  # by their weights' keys
Differences = Iterator[tuple[str, str]]  # a key, and what the library does differently in its layer


def _shared_keys(layers: Layers) -> Differences:
    first: dict[str, tuple[str, Any]] = {}
    for key, layer in layers.items():
        if layer.indice_key is None or layer.inverse or layer.is_pointwise():
            continue
        window = layer.window()
        geometry = (window.kernel_size, window.dilation) if layer.subm else (window, layer.transposed)
        owner, owners_geometry = first.setdefault(layer.indice_key, (key, geometry))
        if geometry != owners_geometry:
            yield key, f"runs it on the rules of {owner}, which has its indice_key and another kernel"


def _cropped_grids(layers: Layers) -> Differences:
    """spconv and mmcv leave the dilation out of a transposed layer's output shape."""
    for key, layer in layers.items():
        if layer.transposed and layer.window().is_dilated():
            axes = zip(layer.kernel_size, layer.dilation, strict=True)
            crop = tuple((size - 1) * (1 - dilation) for size, dilation in axes)
            if tuple(layer.output_padding) != crop:
                yield key, f"crops a dilated transposed layer, as an output_padding of {crop} does"


def _differences_of_mmcv(layers: Layers) -> Differences:
    yield from _shared_keys(layers)
    yield from _cropped_grids(layers)
    for key, layer in layers.items():
        if layer.subm and layer.window().is_dilated():
            yield key, "moves a dilated submanifold off its centre"
        if set(layer.kernel_size) == {1} and not layer.is_pointwise():
            yield key, "ignores the stride and padding of a kernel of 1"


def _differences_of_mx_driving(layers: Layers) -> Differences:
    yield from _shared_keys({key: layer for key, layer in layers.items() if layer.subm})
    for key, layer in layers.items():
        if not layer.inverse and layer.window().is_dilated():
            yield key, "ignores its dilation"


def _differences_of_spconv(layers: Layers) -> Differences:
    yield from _shared_keys(layers)
    yield from _cropped_grids(layers)
    strided = {layer.indice_key for layer in layers.values() if not (layer.subm or layer.is_pointwise())}
    for key, layer in layers.items():
        if layer.inverse and layer.is_pointwise() and layer.indice_key in strided:
            yield key, "leaves an inverse layer with a kernel of 1 on its input's sites"


class _Library(NamedTuple):
    layout: str | None  # None for each layer's own
    differences: Callable[[Layers], Differences] = lambda layers: iter(())
    reads_pointwise_as_co: bool = False  # the memory as [C, O], whatever the shape says
    transposed_layout: str | None = None  # also of an inverse layer

    def layout_of(self, layer: SparseConvolution) -> str:
        special = self.transposed_layout if layer.inverse or layer.transposed else None
        return special or self.layout or layer.weight_layout

    def reads_as_co(self, layer: SparseConvolution) -> bool:
        return (self if self.layout else layer).reads_pointwise_as_co and layer.is_pointwise()

    def written(self, layer: SparseConvolution, weight: Tensor) -> Tensor:
        """From `[O, *kernel, C]`."""
        saved = permute_layout(weight, NATIVE, self.layout_of(layer))
        if self.reads_as_co(layer):
            return weight.flatten(1).T.reshape(saved.shape)
        return saved

    def read(self, layer: SparseConvolution, saved: Tensor) -> Tensor:
        """To `[O, *kernel, C]`."""
        if self.reads_as_co(layer):
            return saved.reshape(layer.in_channels, layer.out_channels).T.reshape(layer._shape(NATIVE))
        return permute_layout(saved, self.layout_of(layer), NATIVE)


_LIBRARIES = {
    "driveops": _Library(None),
    "spconv2": _Library("OKC", _differences_of_spconv, reads_pointwise_as_co=True),
    "KOC": _Library("KOC", _differences_of_spconv, reads_pointwise_as_co=True),
    "mmcv": _Library("KCO", _differences_of_mmcv),
    "mx_driving": _Library("KCO", _differences_of_mx_driving),
    "OCK": _Library("OCK"),
    "torch": _Library("OCK", transposed_layout="COK"),
}
_NAMES = tuple(dict.fromkeys([*LAYOUTS, *_LIBRARIES]))


def convert_weights(
    model: nn.Module, state_dict: dict[str, Any], *, layout: str | None = None, to: str = "driveops"
) -> dict[str, Any]:
    """Converts the sparse convolutions' weights in a state dict from or to another library's layout.

    | `layout` or `to` | `weight` | Saved by |
    |---|---|---|
    | `"driveops"` | The layer's own | driveops, also 0.1.0 |
    | `"spconv2"` | `[O, *kernel, C]` | spconv from 2.2, and 2.1 on a GPU by default |
    | `"KOC"` | `[*kernel, O, C]` | spconv 2.0, and 2.1 with its native algorithm |
    | `"mmcv"`, `"mx_driving"` | `[*kernel, C, O]` | mmcv and spconv 1; mx_driving |
    | `"torch"` | `[O, C, *kernel]` | `nn.Conv3d`; `nn.ConvTranspose3d` for an inverse or transposed layer |

    spconv gives a pointwise weight our shape, but reads its memory as `[C, O]`. Without such a layer,
    checkpoints of spconv 2.2 load as they are, and spconv loads ours.

    A model is refused if it has a layer that the library computes differently:

    | Library | Layers |
    |---|---|
    | All but torch | Layers with different kernels that share an `indice_key`, as in Cylinder3D |
    | spconv 2, mmcv | A dilated transposed layer, unless its `output_padding` crops the grid as they do |
    | spconv 2 | The inverse of a strided layer with a kernel of 1 |
    | mmcv | A dilated submanifold. A kernel of 1 with a stride or padding |
    | mx_driving | Any dilation, which it ignores |

    Run an mmcv model with such layers on mmcv's own, under `driveops.compat`. Pools have no weights, so
    nothing checks them: see `SparseMaxPool3d`.

    Args:
        model: the model with driveops' layers.
        state_dict: has the model's keys. It is not modified.
        layout: the library that saved it, or only the order of axes: `"OKC"`, `"KCO"` or `"OCK"`. By default
            it is driveops if `to` is another library, and else any library whose shapes fit.
        to: the library that is to load the result.

    Raises:
        ValueError: for a refused layer, or if the libraries whose shapes fit would give different results.
            The library is never guessed. They differ if every layer has as many outputs as inputs, for
            example.

    Example:
        >>> from driveops.sparse import SubMConv3d
        >>> layer = SubMConv3d(4, 16, 3, bias=False)
        >>> layer.load_state_dict(convert_weights(layer, {"weight": torch.zeros(3, 3, 3, 4, 16)}))
        <All keys matched successfully>
    """
    weighted = _layers_in(model, state_dict)
    layers = {key: layer for key, layer in weighted.items() if key in state_dict}
    choice("convert_weights", "to", to, tuple(_LIBRARIES))
    if layout is None and to != "driveops":
        layout = "driveops"
    readings = _readings(layers, state_dict, _candidates(layout, layers))
    first, *others = readings.values()
    for key, layer in layers.items():
        if not all(_are_same(first[key], other[key]) for other in others):
            layouts = list(dict.fromkeys(_LIBRARIES[name].layout_of(layer) for name in readings))
            raise ValueError(
                f"convert_weights: layout must be named where the shapes fit {layouts}, got {layout!r}. "
                f"{key} means different things to {list(readings)}: name the one that saved it"
            )
    unmarked = [key for key in layers if not has_marker(state_dict, _prefix(key))]
    for name in readings:
        _refuse_differences(name, layers, unmarked, list(readings))
    _refuse_differences(to, layers, list(layers), [to])
    converted = copy.copy(state_dict)  # with the modules' versions, which are an attribute
    for key, layer in layers.items():
        converted[key] = _LIBRARIES[to].written(layer, first[key]).contiguous()
    for key, layer in weighted.items():
        if key not in layers and layer._is_ambiguous() and (layout, to) != ("driveops", "driveops"):
            raise ValueError(f"convert_weights: {key} must be plain, got a pruned or parametrized one")
        converted.pop(_prefix(key) + MARKER, None)
        if to == "driveops" and layer._is_ambiguous():
            like = converted.get(key, layer.weight)
            converted[_prefix(key) + MARKER] = torch.ones(1, dtype=like.dtype, device=like.device)
    return converted


def _prefix(key: str) -> str:
    return key.removesuffix("weight")


def _layers_in(model: nn.Module, state_dict: Mapping[str, Any]) -> Layers:
    layers = {
        f"{name}.weight".lstrip("."): module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, SparseConvolution)
    }
    present = {key: layer for key, layer in layers.items() if has_weight(state_dict, _prefix(key))}
    if layers and not present:
        raise ValueError(
            f"convert_weights: state_dict must be the model's, with keys such as {next(iter(layers))!r}, "
            f"got {list(state_dict)[:3]}"
        )
    return present


def _candidates(layout: str | None, layers: Layers) -> dict[str, _Library]:
    if layout is None:
        return _LIBRARIES
    choice("convert_weights", "layout", layout, _NAMES)
    if layout in _LIBRARIES:
        return {layout: _LIBRARIES[layout]}
    return {
        name: library
        for name, library in _LIBRARIES.items()
        if all(library.layout_of(layer) == layout for layer in layers.values())
    }


def _readings(
    layers: Layers, state_dict: Mapping[str, Tensor], libraries: Mapping[str, _Library]
) -> dict[str, dict[str, Tensor]]:
    """The weights as `[O, *kernel, C]`, for each library in which all have their layers' shapes."""
    readings: dict[str, dict[str, Tensor]] = {name: {} for name in libraries}
    for key, layer in layers.items():
        saved, expected = state_dict[key], []
        for name in list(readings):
            layout = libraries[name].layout_of(layer)
            shape = layer._shape(layout)
            if list(saved.shape) != shape:
                del readings[name]
                expected.append(f"{shape} ({layout})")
            elif has_marker(state_dict, _prefix(key)):
                readings[name][key] = permute_layout(saved, layout, NATIVE)
            else:
                readings[name][key] = libraries[name].read(layer, saved)
        if not readings:
            shapes = " or ".join(dict.fromkeys(expected))
            raise ValueError(f"convert_weights: {key} must be {shapes}, got {list(saved.shape)}")
    return readings


def _are_same(first: Tensor, second: Tensor) -> bool:
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _refuse_differences(name: str, layers: Layers, keys: list[str], candidates: list[str]) -> None:
    for key, difference in _LIBRARIES[name].differences(layers):
        if key in keys:
            others = [other for other in candidates if other != name]
            raise ValueError(
                f"convert_weights: {key} would give other results than in {name}, which {difference}. "
                "Build the layer as that computes it, or use mmcv's own layers under driveops.compat"
                + (f". If one of {others} saved the file, name it as layout" if others else "")
            )
