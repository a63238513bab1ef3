"""Whatever a single node is given, it has the bits or the error of its operator in torch."""

import functools
import re

import onnx
import pytest
import torch
from harness import assert_identical
from onnx_graphs import Session
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from driveops._operator import CALLS, SCHEMAS
from driveops.onnx._nodes import forward_operators
from driveops_testing.arguments import as_tuple
from driveops_testing.op_db import OP_DB

ELEMENT_TYPES = {
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.bfloat16: onnx.TensorProto.BFLOAT16,
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.int32: onnx.TensorProto.INT32,
    torch.int64: onnx.TensorProto.INT64,
    torch.uint8: onnx.TensorProto.UINT8,
    torch.bool: onnx.TensorProto.BOOL,
}
SETTING_DTYPES = {"int": torch.int64, "SymInt": torch.int64, "float": torch.float64, "bool": torch.bool}
each_record = pytest.mark.parametrize("op", OP_DB, ids=lambda op: op.full_name)
each_operator = pytest.mark.parametrize(
    "op", [op for op in OP_DB if not op.variant_test_name], ids=lambda op: op.name
)


class CallRecorder(torch.overrides.TorchFunctionMode):
    """Keeps the arguments that a public function passes to its operator."""

    arguments = None

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if getattr(function, "namespace", None) == "driveops":
            self.arguments = arguments
        return function(*arguments, **keywords or {})


def schema_arguments(op, arguments):
    with CallRecorder() as recorder:
        op(**arguments)
    return recorder.arguments


@functools.lru_cache(maxsize=16)
def single_node(name, dtypes):
    """It takes any shapes. None among `dtypes` leaves an input out."""
    inputs = ["" if dtype is None else f"input_{index}" for index, dtype in enumerate(dtypes)]
    outputs = [f"output_{index}" for index in range(SCHEMAS[name].num_results)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(name, inputs, outputs, domain="driveops")],
        name,
        [
            onnx.helper.make_tensor_value_info(each, ELEMENT_TYPES[dtype], None)
            for each, dtype in zip(inputs, dtypes, strict=True)
            if each
        ],
        list(map(onnx.helper.make_empty_tensor_value_info, outputs)),
    )
    opsets = onnx.helper.make_opsetid("", 18), onnx.helper.make_opsetid("driveops", 1)
    return Session(onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets), num_threads=1)


def run_node(name, *arguments):
    inputs = []
    for declared, argument in zip(SCHEMAS[name].arguments, arguments, strict=False):
        if declared.type == "str":
            inputs.append(torch.tensor(list(argument.encode()), dtype=torch.uint8))
        elif declared.type.startswith("Tensor"):
            inputs.append(argument)
        elif declared.name != "deterministic":
            inputs.append(torch.tensor(argument, dtype=SETTING_DTYPES[declared.type.removesuffix("[]")]))
    session = single_node(name, tuple(None if each is None else each.dtype for each in inputs))
    return session(*(each for each in inputs if each is not None))


def assert_as_in_torch(name, *arguments):
    """Returns whether both refused."""
    try:
        expected = as_tuple(CALLS[name](*arguments))
    except ValueError as error:
        message = str(error)
    else:
        widens = name.startswith(("box_iou", "knn")) and expected[0].dtype != arguments[0].dtype
        if not widens:
            assert_identical(run_node(name, *arguments), expected)
            return False
        message = f"{name}: the first input of a node must be"  # an export casts it
    with pytest.raises(InvalidArgument, match=re.escape(message)):
        run_node(name, *arguments)
    return True


def count_refusals(op, changes):
    """`changes` gives the values to try for one argument at a time, from its type and its usual value."""
    usual = schema_arguments(op, op.arguments())
    return sum(
        assert_as_in_torch(op.name, *usual[:index], value, *usual[index + 1 :])
        for index, (declared, argument) in enumerate(zip(SCHEMAS[op.name].arguments, usual, strict=False))
        if argument is not None
        for value in changes(declared, argument)
    )


def test_every_forward_operator_is_tested_here():
    assert set(forward_operators()) == {op.name for op in OP_DB} | {"_group_rules", "_require"}


@each_record
def test_each_option_and_each_default(op):
    for options in op.options:
        assert not assert_as_in_torch(op.name, *schema_arguments(op, op.arguments() | options))
    declared = getattr(torch.ops.driveops, op.name).default._schema.arguments
    num_required = sum(not each.has_default_value() for each in declared)
    assert_as_in_torch(op.name, *schema_arguments(op, op.arguments())[:num_required])


@pytest.mark.parametrize("op", [op for op in OP_DB if op.error_inputs], ids=lambda op: op.full_name)
def test_the_errors_of_the_record(op):
    for case in op.error_inputs:
        if any(each.numel() > 2**24 for each in case.changes.values() if torch.is_tensor(each)):
            continue  # an expanded view, which ONNX Runtime would have to store
        with CallRecorder() as recorder, pytest.raises(ValueError, match=op.name):
            op(**op.arguments() | case.changes)
        if recorder.arguments is not None:  # or else the export itself fails
            with pytest.raises(InvalidArgument, match=f"{op.name}: {case.error_regex}"):
                run_node(op.name, *recorder.arguments)


@each_operator
@pytest.mark.exports
def test_each_tensor_in_other_dtypes(op):
    def changes(declared, tensor):
        if not torch.is_tensor(tensor):
            return []
        if tensor.is_floating_point():
            return map(tensor.to, (torch.float16, torch.bfloat16, torch.float64, torch.int32))
        return map(tensor.to, (torch.int32, torch.int64, torch.bool, torch.float32))

    assert count_refusals(op, changes)


@each_operator
def test_each_tensor_in_other_shapes(op):
    def changes(declared, tensor):
        if declared.type == "Tensor?":
            yield None
        if torch.is_tensor(tensor):
            yield from (tensor[None], tensor[0], tensor.flatten()[0], tensor[(None,) * (8 - tensor.ndim)])
            for axis, size in enumerate(tensor.shape):
                yield from (tensor.narrow(axis, 0, size - 1), torch.cat([tensor, tensor], axis))

    assert count_refusals(op, changes)


@each_operator
def test_indices_and_settings_out_of_range(op):
    def changes(declared, value):
        if torch.is_tensor(value) and value.dtype in (torch.int32, torch.int64):
            for bad in -2, 1000, torch.iinfo(value.dtype).min, torch.iinfo(value.dtype).max:
                yield value.where(torch.rand(value.shape) < 0.7, bad)
        elif declared.name == "weight_layout":  # torch's callers never pass another
            return
        elif declared.type in ("int", "SymInt", "float"):
            yield from (-2, 0, 7) if declared.type != "float" else (-2.0, 0.0, torch.nan)
        elif declared.type.endswith("[]"):
            yield from ([], list(value) * 9, [-1] * len(value), [0] * len(value))

    count_refusals(op, changes)


def test_a_weight_layout_out_of_range():
    inputs = torch.ones(1, 1), torch.zeros(1, 1).int(), torch.ones(1, 1, 1)
    with pytest.raises(InvalidArgument, match="sparse_conv: weight_layout must be"):
        run_node("sparse_conv", *inputs, None, False, None, False, 256)


@pytest.mark.parametrize("name", ["strided_rules", "transposed_rules"])
def test_a_capacity_that_is_too_small_says_so(name):
    window = [[1], [1], [0], [1]] + [[0]] * (name == "transposed_rules")
    arguments = torch.tensor([[0, 5], [0, 1], [0, 4]]), [8], 1, *window, False
    assert run_node(name, *arguments, 4)[0].tolist() == [[0, 1], [0, 4], [0, 5], [-1, -1]]
    with pytest.raises(InvalidArgument, match=f"{name}: capacity must be at least .*3.*, got 2"):
        run_node(name, *arguments, 2)


def test_the_nodes_that_only_layers_call():
    assert not assert_as_in_torch("_group_rules", torch.tensor([[-1, 2], [1, 0]]))
    assert not assert_as_in_torch("_require", torch.tensor(True), "unused")
    assert assert_as_in_torch("_require", torch.tensor(False), "the sites must be the same")
    with pytest.raises(InvalidArgument, match=r"condition must be one bool, got bool \[0\]"):
        run_node("_require", torch.ones(0).bool(), "unused")
