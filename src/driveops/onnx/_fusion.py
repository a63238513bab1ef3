"""Folds batch norm, sums and ReLU into the epilogue of the sparse convolution nodes before them."""

from typing import Any

import numpy as np
from onnxscript import ir

_BIAS, _SCALE, _RESIDUAL, _RELU = 3, 8, 9, 10  # a node's inputs are its schema's


def fuse_epilogues(model: ir.Model) -> None:
    """In place. A result that has another reader ends the epilogue."""
    graph = model.graph
    for node in [each for each in graph if (each.domain, each.op_type) == ("driveops", "sparse_conv")]:
        inputs = [*node.inputs, *[None] * (_RELU + 1 - len(node.inputs))]
        chain, result = [node], node.outputs[0]
        while len(result.uses()) == 1 and not result.is_graph_output():
            (reader,) = result.consumers()
            if reader.graph is not graph or not _fold(graph, inputs, result, reader):
                break
            chain.append(reader)
            result = reader.outputs[0]
        if len(chain) > 1:  # the last step's place is after the residual's
            fused = ir.Node(node.domain, node.op_type, inputs, version=node.version, name=node.name)
            ir.convenience.replace_nodes_and_values(graph, chain[-1], chain, [fused], [result], fused.outputs)
    ir.passes.common.RemoveUnusedNodesPass()(model)


def _fold(graph: ir.Graph, inputs: list[Any], result: ir.Value, reader: ir.Node) -> bool:
    """Adds the reader of `result` to the convolution's `inputs`, if it fits there."""
    relu = _constant(inputs[_RELU], False)
    if reader.domain != "" or relu is None or relu or result.shape is None:
        return False
    if reader.op_type == "Relu":
        inputs[_RELU] = _initializer(graph, reader, "relu", np.array(True))
        return True
    if inputs[_RESIDUAL] is not None:
        return False
    if reader.op_type == "Add":
        (addend,) = (each for each in reader.inputs if each is not result)
        if addend is not None and _have_one_shape(addend, result):
            inputs[_RESIDUAL] = addend
            return True
    scale, bias, affine = _constant(inputs[_SCALE], 1), _constant(inputs[_BIAS], 0), _affine(result, reader)
    if scale is None or bias is None or affine is None:
        return False
    factor, shift = affine
    real = np.float64 if result.dtype == ir.DataType.DOUBLE else np.float32
    inputs[_SCALE] = _initializer(graph, reader, "scale", (scale * factor).astype(real))
    inputs[_BIAS] = _initializer(graph, reader, "bias", (bias * factor + shift).astype(real))
    return True


def _affine(result: ir.Value, reader: ir.Node) -> tuple[Any, Any] | None:
    """The factor and the shift, `[O]` each, of a batch norm or a bias with constant values."""
    vectors = [_constant(each, None) for each in reader.inputs if each is not result]
    if result.shape is None or any(each is None or each.shape != (result.shape[1],) for each in vectors):
        return None
    if reader.op_type == "Add":
        return np.ones_like(vectors[0]), vectors[0]
    if reader.op_type != "BatchNormalization" or reader.attributes.get_int("training_mode"):
        return None
    gain, shift, mean, variance = vectors
    factor = gain / np.sqrt(variance + reader.attributes.get_float("epsilon", 1e-5))
    return factor, shift - mean * factor


def _have_one_shape(first: ir.Value, second: ir.Value) -> bool:
    """Add would also broadcast."""
    return first.shape is not None and first.shape == second.shape and not first.shape.has_unknown_dim()


def _constant(value: ir.Value | None, absent: Any) -> Any:
    """In float64, or None if the graph computes it or takes it as an input."""
    if value is None:
        return absent
    tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy().astype(np.float64)


def _initializer(graph: ir.Graph, reader: ir.Node, role: str, array: Any) -> ir.Value:
    tensor = ir.tensor(array, name=f"{reader.outputs[0].name}.{role}")
    value = ir.Value(
        name=tensor.name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape), const_value=tensor
    )
    graph.register_initializer(value)
    return value
