"""What TensorRT's ONNX parser takes, as far as the operators of our graphs and of common layers go.

The facts are from onnx/onnx-tensorrt 10.1: docs/operators.md and the importers, whichever is stricter, except
that Clip's importer names the integers too. Those on DeformConv and on ScatterElements' reductions are also
from the plugins in NVIDIA/TensorRT.
"""

import onnx
from onnx import TensorProto, helper, numpy_helper

LAST_OPSET, MAX_RANK, MAX_TOP_K = 20, 8, 3839
FLOAT64 = "float64, which becomes float32"

_REALS = "FLOAT FLOAT16 BFLOAT16"
_NUMBERS = f"{_REALS} INT32 INT64"
_OPERATORS_BY_DTYPES = {
    "BOOL": "And Not Or Xor",
    "FLOAT FLOAT16": "DeformConv GridSample NonMaxSuppression NonZero RoiAlign",
    _REALS: "Atan BatchNormalization Ceil Conv ConvTranspose Cos CumSum Erf Exp Floor Gemm IsInf "
    "LayerNormalization Log MatMul Pow Reciprocal Round Sigmoid Sin Softmax Sqrt Tanh",
    "FLOAT INT32 INT64": "Range",
    _NUMBERS: "Abs Add ArgMax ArgMin Clip Div Equal Greater GreaterOrEqual IsNaN Less LessOrEqual Max Min "
    "Mod Mul Neg Pad ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu ScatterElements ScatterND "
    "Sign Sub TopK",
    f"{_NUMBERS} BOOL": "Concat Constant ConstantOfShape Expand Flatten Gather GatherElements GatherND "
    "Identity Reshape Shape Size Slice Split Squeeze Tile Transpose Unsqueeze Where",
    f"{_NUMBERS} BOOL UINT8": "Cast CastLike",
}
DTYPES = {name: dtypes.split() for dtypes, names in _OPERATORS_BY_DTYPES.items() for name in names.split()}
# The input that must be a constant, if it is given.
CONSTANT_INPUT = {"Conv": 2, "CumSum": 1, "Pad": 3, "Slice": 3, "Squeeze": 1, "Unsqueeze": 1}
CONSTANT_INPUT |= {name: 1 for name in DTYPES if name.startswith("Reduce")}


def complaints(model, plugins=False):
    """A set of short texts, empty if the graph fits. With `plugins`, nodes of other domains are let be."""
    graph = _Graph(onnx.shape_inference.infer_shapes(model).graph)
    found = {
        f"opset {each.version}"
        for each in model.opset_import
        if not each.domain and each.version > LAST_OPSET
    }
    for node in graph.nodes:
        if not (plugins and node.domain):
            found |= {
                FLOAT64 if each == "DOUBLE" else f"{node.op_type}: {each}" for each in graph.faults(node)
            }
    return found


class _Graph:
    def __init__(self, graph):
        self.nodes, self.ends = graph.node, {each.name for each in (*graph.input, *graph.output)}
        self.constants = {each.name: each for each in graph.initializer}
        self.constants |= {
            node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
        }
        types = {
            each.name: each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output)
        }
        self.dtypes = {name: TensorProto.DataType.Name(each.elem_type) for name, each in types.items()}
        self.ranks = {name: len(each.shape.dim) for name, each in types.items()}
        for each in graph.initializer:
            self.dtypes[each.name], self.ranks[each.name] = (
                TensorProto.DataType.Name(each.data_type),
                len(each.dims),
            )

    def faults(self, node):
        name = node.op_type
        if node.domain or name not in DTYPES:
            yield "not listed"
            return
        data = node.output[0] if name.startswith("Constant") or name == "Where" else node.input[0]
        if self.dtypes[data] not in DTYPES[name]:
            yield self.dtypes[data]
        for tensor in filter(None, (*node.input, *node.output)):
            if self.dtypes[tensor] == "DOUBLE" or (
                self.dtypes[tensor] == "UINT8" and tensor not in self.ends
            ):
                yield self.dtypes[tensor]
            if self.ranks[tensor] > MAX_RANK:
                yield f"rank {self.ranks[tensor]}"
        index = CONSTANT_INPUT.get(name, len(node.input))
        if any(each and each not in self.constants for each in node.input[index : index + 1]):
            yield f"input {index} is not a constant"
        yield from self._own_faults(
            node, {each.name: helper.get_attribute_value(each) for each in node.attribute}
        )

    def _own_faults(self, node, attributes):
        reduces = attributes.get("reduction", b"none") != b"none"
        match node.op_type:
            case "DeformConv":
                if not all(node.input):
                    yield "a gap among the inputs"
                if any(len(set(attributes.get(each, ()))) > 1 for each in ("strides", "pads", "dilations")):
                    yield "axes that differ, which it swaps"
            case "GridSample":
                if self.ranks[node.input[0]] != 4:
                    yield "not 4-D"
                if attributes.get("mode", b"bilinear") not in (b"bilinear", b"bicubic", b"nearest"):
                    yield "a mode that it takes for nearest"
            case "RoiAlign" if "sampling_ratio" not in attributes:
                yield "no sampling_ratio, which it takes for 1"
            case "ScatterElements" if reduces and self.dtypes[node.input[1]] != "INT64":
                yield "a reduction without int64 indices"
            case "ScatterND" if reduces:
                yield "a reduction"
            case "TopK":
                k = self.constants.get(node.input[1])
                if (
                    k is None
                    or numpy_helper.to_array(k).item() > MAX_TOP_K
                    or not attributes.get("sorted", 1)
                ):
                    yield f"unsorted, or a k that may exceed {MAX_TOP_K}"
