"""Operators as single nodes of the domain `driveops`, which cpp/bindings/onnxruntime runs."""

from collections.abc import Callable
from typing import Any

import onnxscript
from onnx.defs import OpSchema
from onnxscript import ir

from driveops._operator import SCHEMAS
from driveops.onnx._value import BOOL, FLOAT32, FLOAT64, Value, as_sizes, as_value, size_list

# A node's inputs and outputs are those of its schema, and stored graphs hold them. So a later version only
# adds nodes and optional last inputs: ONNX Runtime would run a changed one with an older library's kernel.
_DOMAIN = onnxscript.values.Opset("driveops", 1)

_INPUT_BY_TYPE: dict[str, Callable[[Any], Value]] = {
    "int": lambda size: as_sizes([size])[0],
    "List[int]": size_list,
    "float": lambda number: as_value(number, FLOAT64),
    "List[float]": lambda numbers: as_value(numbers, FLOAT64),
    "bool": lambda flag: as_value(flag, BOOL),
    "str": lambda text: as_value(list(text.encode()), ir.DataType.UINT8),
}


def forward_operators() -> list[str]:
    """Those that a graph can hold, and which all have a node. One without a result only serves a cache."""
    return [name for name, schema in SCHEMAS.items() if schema.num_results and not name.endswith("_backward")]


def custom_node(name: str) -> Callable[..., Any]:
    schema = SCHEMAS[name]
    parameters = [each for each in schema.arguments if each.name != "deterministic"]

    def emit(*arguments: Any) -> Any:
        if name.startswith("box_iou") or name == "knn":
            arguments = _promoted(name, *arguments[:2]), *arguments[1:]
        inputs = {
            declared.name: _as_input(declared.python_type, argument)
            for declared, argument in zip(parameters, arguments, strict=False)
        }
        outputs = [f"output_{index}" for index in range(schema.num_results)]
        node = onnxscript.values.Op(_DOMAIN, name, _untyped_schema(name, list(inputs), outputs))
        return node(*(None if value is None else value.raw for value in inputs.values()))

    return emit


def _as_input(declared_type: str, argument: Any) -> Any:
    return _INPUT_BY_TYPE[declared_type](argument) if declared_type in _INPUT_BY_TYPE else argument


def _promoted(name: str, first: Value, second: Value) -> Value:
    """A node's result has the type of its first input, so that is widened to the operator's result."""
    keeps_half = first.dtype == second.dtype and name != "knn"
    if keeps_half or first.dtype.is_integer():
        return first
    return first.to(FLOAT64 if FLOAT64 in (first.dtype, second.dtype) else FLOAT32)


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
