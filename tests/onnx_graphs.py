"""Exports modules, and runs the graphs in ONNX Runtime."""

import ctypes
import functools
from itertools import islice

import ml_dtypes
import onnx
import onnxruntime
import torch
from torch.onnx._internal.exporter._registration import onnxscript_apis

import driveops

# Each export would parse the sources of 500 translations again, which is a third of a small one's time.
onnxscript_apis.get_torchlib_ops = functools.cache(onnxscript_apis.get_torchlib_ops)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


class FixedRig(torch.nn.Module):
    """Holds the last arguments of a function as buffers."""

    def __init__(self, function, *calibration):
        super().__init__()
        self.function = function
        for index, matrices in enumerate(calibration):
            self.register_buffer(f"matrices_{index}", matrices)

    def forward(self, *tensors):
        return self.function(*tensors, *self.buffers(recurse=False))


def export(model, tensors, custom_nodes, dynamic_shapes=None, **options):
    program = driveops.onnx.export(
        model.eval(), tensors, custom_nodes=custom_nodes, dynamic_shapes=dynamic_shapes, **options
    )
    onnx.checker.check_model(program.model_proto, full_check=True)
    return program.model_proto


def export_each(parts, custom_nodes):
    """A graph for each (function, tensors, dynamic shapes or None). They are cut from one export."""
    counts = []

    def call_each(*inputs):
        results = [function(*tensors) for (function, _, _), tensors in zip(parts, inputs, strict=True)]
        counts[:] = map(len, results)
        return results

    examples = tuple(tuple(tensors) for _, tensors, _ in parts)
    shapes = tuple(free or (None,) * len(tensors) for _, tensors, free in parts)
    whole = export(Calling(call_each), examples, custom_nodes, (shapes,))
    if len(parts) == 1:
        return [whole]
    inputs, outputs = ((each.name for each in values) for values in (whole.graph.input, whole.graph.output))
    extractor = onnx.utils.Extractor(whole)
    return [
        extractor.extract_model(list(islice(inputs, len(tensors))), list(islice(outputs, count)))
        for tensors, count in zip(examples, counts, strict=True)
    ]


def domains(graph):
    return {node.domain for node in graph.graph.node}


class Session:
    """Called with tensors. Only a graph that names the domain gets the library."""

    def __init__(self, graph, num_threads=2):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = num_threads
        options.log_severity_level = 4
        if "driveops" in domains(graph):
            options.register_custom_ops_library(driveops.onnx.library_path())
        self.session = onnxruntime.InferenceSession(graph.SerializeToString(), options)

    def __call__(self, *tensors):
        names = [each.name for each in self.session.get_inputs()]
        inputs = dict(zip(names, map(_to_runtime, tensors), strict=True))
        return tuple(map(_from_runtime, self.session.run_with_ort_values(None, inputs)))


def _to_runtime(tensor):
    tensor = tensor.detach().contiguous()
    if tensor.dtype != torch.bfloat16:
        return onnxruntime.OrtValue.ortvalue_from_numpy(tensor.numpy())
    bits = tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _from_runtime(value):
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return torch.from_numpy(value.numpy().copy())
    size = value.tensor_size_in_bytes()
    if size == 0:
        return torch.empty(value.shape(), dtype=torch.bfloat16)
    return torch.frombuffer(bytearray(ctypes.string_at(value.data_ptr(), size)), dtype=torch.bfloat16).view(
        value.shape()
    )
