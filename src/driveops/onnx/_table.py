"""Chooses each operator's translation, and adapts it to the exporter's calls."""

from collections.abc import Callable, Container
from functools import partial
from inspect import Signature
from typing import Any

import torch
from onnxscript import ir

from driveops._operator import SCHEMAS
from driveops._torch_internals import torch_private
from driveops._trees import map_leaves
from driveops.onnx import (
    _frustums,
    _gathering,
    _points,
    _pooling,
    _reductions,
    _rois,
    _sampling,
    _searches,
    _sparse,
)
from driveops.onnx._index_put import index_put
from driveops.onnx._masked_select import masked_select
from driveops.onnx._nodes import custom_node, forward_operators
from driveops.onnx._value import Value, no_form

Translation = Callable[..., Any]  # from a schema's arguments, without `deterministic`, to its results

STANDARD_FORMS: dict[str, Translation] = {
    form.__name__: form
    for form in (
        _frustums.frustum_cells,
        _frustums.lift_splat,
        _gathering.depth_weighted_attention,
        _gathering.geometric_kernel_attention,
        _gathering.grid_sample_3d,
        _gathering.multi_view_sample,
        _points.anchor_residuals,
        _points.group_points,
        _points.interpolate_points,
        _points.segment_reduce,
        _points.voxel_coords,
        _points.voxel_reduce,
        _pooling.anchor_response_flags,
        _pooling.bev_pool,
        _pooling.bev_pool_weighted,
        _pooling.frustum_pool,
        _pooling.scatter_pillars,
        _rois.border_align,
        _rois.roi_align,
        _rois.roi_align_rotated,
        _sampling.deform_conv2d,
        _sampling.deformable_aggregation,
        _sampling.deformable_attention,
        _searches.ball_query,
        _searches.cylinder_query,
        _searches.knn,
        _sparse.inverse_rules,
        _sparse.sparse_avg_pool,
        _sparse.sparse_conv,
        _sparse.sparse_max_pool,
    )
}


def build_table(custom_nodes: bool) -> dict[Callable[..., Any], Translation]:
    # Standard ONNX cannot raise, so such a graph gives NaN where a required condition is false.
    standard = STANDARD_FORMS | {"_require": lambda holds, message: holds}
    standard["_group_rules"] = _sparse.group_rules
    table: dict[Callable[..., Any], Translation] = {}
    table[torch.ops.aten.masked_select.default] = _for_exporter("masked_select", masked_select, range(2))
    for overload in torch.ops.aten.any.default, torch.ops.aten.any.dim, torch.ops.aten.any.dims:
        table[overload] = _for_exporter("any", _reductions.any_of, range(3))
    table[torch.ops.aten.index_add.default] = _for_exporter("index_add", _reductions.index_add, range(4))
    for packet in torch.ops.aten.index_put, torch_private("ops.aten._unsafe_index_put"):
        if packet is not None:
            table[packet.default] = _for_exporter("index_put", index_put, range(4))
    table[torch.ops.aten.scatter_reduce.two] = _for_exporter(
        "scatter_reduce", _reductions.scatter_reduce, range(5)
    )
    volumes = custom_node("grid_sample_3d") if custom_nodes else _gathering.grid_sample_3d
    sampler = partial(_sampling.grid_sampler, volumes)
    for name in "grid_sampler", "grid_sampler_2d", "grid_sampler_3d":
        table[getattr(torch.ops.aten, name).default] = _for_exporter(name, sampler, range(5))
    for name in forward_operators():
        taken = [index for index, each in enumerate(SCHEMAS[name].arguments) if each.name != "deterministic"]
        form = custom_node(name) if custom_nodes else standard.get(name, _refusal(name))
        table[getattr(torch.ops.driveops, name).default] = _for_exporter(name, form, taken)
    return table


def _refusal(name: str) -> Translation:
    def refuse(*arguments: Any) -> None:
        raise no_form(name)

    return refuse


def _for_exporter(name: str, form: Translation, taken: Container[int]) -> Translation:
    """`form` takes the arguments at these positions."""

    def translate(*arguments: Any, **options: Any) -> Any:
        given = tuple(argument for index, argument in enumerate(arguments) if index in taken)
        results = form(*map_leaves(ir.Value, Value, given), **options)
        return map_leaves(Value, lambda result: result.raw, results)

    translate.__name__ = name
    # torch 2.10 would look for these parameters in the schema, fail, and take its own translation instead.
    vars(translate)["__signature__"] = Signature()
    return translate
