"""Chooses each operator's translation, and adapts it to the exporter's calls."""

from collections.abc import Callable, Container
from typing import Any

import torch
from onnxscript import ir

from driveops import reference
from driveops._operator import SCHEMAS
from driveops._trees import map_leaves
from driveops.onnx import _frustums, _pooling, _rois, _sampling
from driveops.onnx._nodes import NODES, custom_node, masked_select
from driveops.onnx._value import Value

Translation = Callable[..., Any]  # from a schema's arguments, without `deterministic`, to its results

STANDARD_FORMS: dict[str, Translation] = {
    form.__name__: form
    for form in (
        _frustums.frustum_cells,
        _frustums.lift_splat,
        _pooling.anchor_response_flags,
        _pooling.bev_pool,
        _pooling.bev_pool_weighted,
        _pooling.frustum_pool,
        _pooling.scatter_pillars,
        _rois.roi_align_rotated,
        _sampling.deform_conv2d,
        _sampling.deformable_aggregation,
        _sampling.deformable_attention,
        _sampling.grid_sample_3d,
    )
}


def build_table(custom_nodes: bool) -> dict[Callable[..., Any], Translation]:
    forms = {name: custom_node(name) for name in NODES} if custom_nodes else STANDARD_FORMS
    table: dict[Callable[..., Any], Translation] = {}
    table[torch.ops.aten.masked_select.default] = _for_exporter("masked_select", masked_select, range(2))
    name = "_require"  # ONNX cannot raise, so the graph gives NaN where the condition is false
    table[getattr(torch.ops.driveops, name).default] = _for_exporter(name, lambda holds: holds, range(1))
    for name in "grid_sampler", "grid_sampler_2d":
        table[getattr(torch.ops.aten, name).default] = _for_exporter(name, _sampling.grid_sampler, range(5))
    for name in reference.__all__:
        taken = [index for index, each in enumerate(SCHEMAS[name].arguments) if each.name != "deterministic"]
        form = forms.get(name, _refusal(name))
        table[getattr(torch.ops.driveops, name).default] = _for_exporter(name, form, taken)
    return table


def _refusal(name: str) -> Translation:
    def refuse(*arguments: Any) -> None:
        if name in NODES:
            raise NotImplementedError(
                f"{name} has no form in standard ONNX operators. Export it as a node for ONNX Runtime, with "
                "driveops.onnx.translation_table(custom_nodes=True)"
            )
        raise NotImplementedError(f"{name} cannot be exported to ONNX. torch.export takes it")

    return refuse


def _for_exporter(name: str, form: Translation, taken: Container[int]) -> Translation:
    """`form` takes the arguments at these positions."""

    def translate(*arguments: Any) -> Any:
        given = tuple(argument for index, argument in enumerate(arguments) if index in taken)
        results = form(*map_leaves(ir.Value, Value, given))
        return map_leaves(Value, lambda result: result.raw, results)

    translate.__name__ = name
    return translate
