"""Chooses each operator's translation, and adapts it to the exporter's calls."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from torch.utils._pytree import tree_map_only

from driveops import reference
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
        _rois.roi_align_rotated,
        _sampling.deform_conv2d,
        _sampling.deformable_aggregation,
        _sampling.deformable_attention,
        _sampling.grid_sample_3d,
    )
}


def build_table(custom_nodes: bool) -> dict[Callable[..., Any], Translation]:
    operators = {name: getattr(torch.ops.driveops, name).default for name in reference.__all__}
    forms = {name: custom_node(operators[name]) for name in NODES} if custom_nodes else STANDARD_FORMS
    table = {operator: forms.get(name, _refusal(name)) for name, operator in operators.items()}
    table[torch.ops.aten.masked_select.default] = masked_select
    return {operator: _for_exporter(operator, form) for operator, form in table.items()}


def _refusal(name: str) -> Translation:
    def refuse(*arguments: Any) -> None:
        if name in NODES:
            raise NotImplementedError(
                f"{name} has no form in standard ONNX operators. Export it as a node for ONNX Runtime, with "
                "driveops.onnx.translation_table(custom_nodes=True)"
            )
        raise NotImplementedError(f"{name} cannot be exported to ONNX. torch.export takes it")

    return refuse


def _for_exporter(operator: Any, form: Translation) -> Translation:
    count = sum(argument.name != "deterministic" for argument in operator._schema.arguments)

    def translate(*arguments: Any) -> Any:
        results = form(*tree_map_only(ir.Value, Value, arguments[:count]))
        return tree_map_only(Value, lambda result: result.raw, results)

    translate.__name__ = operator._opname
    return translate
