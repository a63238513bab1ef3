import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from driveops._arguments import choice
from driveops.sparse._convolutions import Convolution
from driveops.sparse._layouts import LAYOUTS, rearranged


def convert_weights(
    model: nn.Module, state_dict: dict[str, Any], *, layout: str | None = None
) -> dict[str, Any]:
    """Another library's state dict, with the sparse convolutions' weights as `model` loads them.

    | `layout` | `weight` | Saved by |
    |---|---|---|
    | `"OKC"` | `[O, *kernel, C]` | driveops; spconv from 2.2, and 2.1 on a GPU by default |
    | `"KOC"` | `[*kernel, O, C]` | spconv 2.0, and 2.1 with its native algorithm |
    | `"KCO"` | `[*kernel, C, O]` | mmcv, mx_driving, spconv 1 |
    | `"OCK"` | `[O, C, *kernel]` | `nn.Conv3d` |

    Without `layout` it is the one that fits all the weights. If several do, that raises.

    Example:
        >>> from driveops.sparse import SubMConv3d
        >>> layer = SubMConv3d(4, 16, 3, bias=False)
        >>> layer.load_state_dict(convert_weights(layer, {"weight": torch.zeros(3, 3, 3, 4, 16)}))
        <All keys matched successfully>
    """
    layers = {
        f"{name}.weight".lstrip("."): module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, Convolution)
    }
    present = {key: layer for key, layer in layers.items() if key in state_dict}
    if layers and not present:
        raise ValueError(
            f"convert_weights: state_dict must be the model's, with keys such as {next(iter(layers))!r}, "
            f"got {list(state_dict)[:3]}"
        )
    if layout is not None:
        choice("convert_weights", "layout", layout, LAYOUTS)
    fitting = _fitting(present, state_dict, list(LAYOUTS) if layout is None else [layout])
    first, *others = fitting.values()
    if not all(torch.equal(first[key], other[key]) for other in others for key in first):
        raise ValueError(
            f"convert_weights: layout must be named where the shapes fit {list(fitting)}, got None"
        )
    converted = copy.copy(state_dict)  # with the modules' versions, which are an attribute
    converted.update(first)
    return converted


def _fitting(
    layers: Mapping[str, Convolution], state_dict: Mapping[str, Tensor], layouts: list[str]
) -> dict[str, dict[str, Tensor]]:
    """The converted weights, for each layout in which all have their layers' shapes."""
    fitting: dict[str, dict[str, Tensor]] = {layout: {} for layout in layouts}
    for key, layer in layers.items():
        saved = state_dict[key]
        shapes = {layout: list(rearranged(layer.weight, layer._layout, layout).shape) for layout in fitting}
        fitting = {layout: fitting[layout] for layout, shape in shapes.items() if shape == list(saved.shape)}
        if not fitting:
            expected = " or ".join(f"{shape} ({layout})" for layout, shape in shapes.items())
            raise ValueError(f"convert_weights: {key} must be {expected}, got {list(saved.shape)}")
        for layout, weights in fitting.items():
            weights[key] = rearranged(saved, layout, layer._layout).contiguous()
    return fitting
