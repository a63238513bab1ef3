"""Operators as single nodes of the domain `driveops`, which cpp/bindings/onnxruntime runs."""

from collections.abc import Callable
from typing import Any

import onnxscript
from onnx.defs import OpSchema

from driveops._operator import SCHEMAS
from driveops.onnx._value import BOOL, FLOAT32, FLOAT64, INT64, Value, as_sizes, as_value, size_list

# A node's inputs and outputs are those of its schema, and stored graphs hold them. So a later version only
# adds nodes and optional last inputs: ONNX Runtime would run a changed one with an older library's kernel.
_DOMAIN = onnxscript.values.Opset("driveops", 1)

NODES = (
    "anchor_response_flags",
    "bev_pool",
    "bev_pool_weighted",
    "box_iou_3d",
    "box_iou_quadrilateral",
    "box_iou_rotated",
    "deform_conv2d",
    "deformable_aggregation",
    "deformable_attention",
    "frustum_cells",
    "frustum_pool",
    "geometric_kernel_attention",
    "grid_sample_3d",
    "lift_splat",
    "nms_bev",
    "nms_circle",
    "nms_cxcywh",
    "nms_rotated",
    "roi_align_rotated",
    "scatter_pillars",
    "voxel_coords",
    "voxel_reduce",
    "voxelize",
    "voxelize_dynamic",
)

_INPUT_BY_TYPE: dict[str, Callable[[Any], Value]] = {
    "int": lambda size: as_sizes([size])[0],
    "List[int]": size_list,
    "float": lambda number: as_value(number, FLOAT64),
    "List[float]": lambda numbers: as_value(numbers, FLOAT64),
    "bool": lambda flag: as_value(flag, BOOL),
}


def custom_node(name: str) -> Callable[..., Any]:
    schema = SCHEMAS[name]
    parameters = [each for each in schema.arguments if each.name != "deterministic"]

    def emit(*arguments: Any) -> Any:
        if name.startswith("box_iou"):
            arguments = *_promoted(*arguments[:2]), *arguments[2:]
        inputs = {
            declared.name: _as_input(declared.python_type, argument)
            for declared, argument in zip(parameters, arguments, strict=False)
        }
        outputs = [f"output_{index}" for index in range(schema.num_results)]
        node = onnxscript.values.Op(_DOMAIN, name, _untyped_schema(name, list(inputs), outputs))
        return node(*(None if value is None else value.raw for value in inputs.values()))

    return emit


def masked_select(values: Value, mask: Value) -> Value:
    """NMS ends with it, and torch has no translation of its own."""
    values = values.apply("Expand", mask.apply("Shape", dtype=INT64))
    mask = mask.apply("Expand", values.apply("Shape", dtype=INT64))
    return values.reshape(-1).apply("Compress", mask.reshape(-1), axis=0)


def _as_input(declared_type: str, argument: Any) -> Any:
    return _INPUT_BY_TYPE[declared_type](argument) if declared_type in _INPUT_BY_TYPE else argument


def _promoted(first: Value, second: Value) -> tuple[Value, Value]:
    """A node's result has the type of its first input."""
    if first.dtype == second.dtype:
        return first, second
    dtype = FLOAT64 if FLOAT64 in (first.dtype, second.dtype) else FLOAT32
    return first.to(dtype), second.to(dtype)


def _untyped_schema(name: str, inputs: list[str], outputs: list[str]) -> OpSchema:
    """The exporter records only an operator that has one. The results' types come from the fake kernel."""
    return OpSchema(
        name,
        _DOMAIN.domain,
        _DOMAIN.version,
        inputs=[OpSchema.FormalParameter(each, each) for each in inputs],
        outputs=[OpSchema.FormalParameter(each, each) for each in outputs],
        type_constraints=[(each, ["tensor(float)", "tensor(int64)"], "") for each in inputs + outputs],
    )
