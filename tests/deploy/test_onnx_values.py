"""Both kinds of graph equal the float64 reference, on other values and sizes than they were exported with."""

import functools

import pytest
import torch
from graphs import Model
from harness import assert_identical, assert_rounded_once
from onnx_graphs import Session, domains, export

import driveops
from driveops.onnx._nodes import NODES
from driveops.onnx._table import STANDARD_FORMS
from driveops_testing.arguments import cast, map_tensors, tensor_names
from driveops_testing.op_db import OP_DB

# Sizes that a standard form builds into its nodes.
FIXED = {
    "deformable_attention": {"levels"},
    "deformable_aggregation": {"levels", "cameras"},
    "deform_conv2d": {"channels", "outputs"},
}
# ONNX Runtime's GridSample and DeformConv refuse a map without pixels. A second level has half the side.
MIN_SIDE = {"grid_sample_3d": 1, "deform_conv2d": 1, "deformable_attention": 2, "deformable_aggregation": 2}
CASES = [
    pytest.param(op, custom_nodes, id=f"{op.full_name}-{'nodes' if custom_nodes else 'standard'}")
    for custom_nodes, names in ((False, STANDARD_FORMS), (True, NODES))
    for op in OP_DB
    if op.name in names
]
both_ways = pytest.mark.parametrize(("op", "custom_nodes"), CASES)


class EachOption(Model):
    """One graph holds them all, since an export takes a second."""

    def __init__(self, op, arguments, options):
        super().__init__(op, arguments)
        self.options = options

    def forward(self, *tensors, module=driveops):
        arguments = dict(zip(self.names, tensors, strict=True)) | self.settings
        return [result for each in self.options for result in self.op.all_results(module, **arguments | each)]


class Exported:
    def __init__(self, op, custom_nodes, dtype):
        self.op, self.dtype = op, dtype
        usual = op.arguments()
        settings = usual.keys() - tensor_names(usual)
        self.free_axes = [
            axis
            for axis, size in op.sizes.items()
            if (custom_nodes or axis not in FIXED.get(op.name, ()))
            and all(op.arguments(**{axis: size + 1})[name] == usual[name] for name in settings)
        ]
        options = op.options
        if op.name == "roi_align_rotated" and not custom_nodes:
            options = [each | {"sampling_ratio": max(each.get("sampling_ratio", 2), 1)} for each in options]
        example, other = self.arguments(grown=2), self.arguments(grown=0)
        self.model = EachOption(op, example, options)
        free = tuple(
            {
                axis: torch.export.Dim.AUTO
                for axis in range(first.ndim)
                if first.shape[axis] != second.shape[axis]
            }
            for first, second in zip(*map(self.model.tensors, (example, other)), strict=True)
        )
        self.graph = export(self.model, self.model.tensors(example), custom_nodes, (free,))
        self.session = Session(self.graph)

    def arguments(self, grown=1, **sizes):
        sizes = {axis: self.op.sizes[axis] + grown for axis in self.free_axes} | sizes
        return self.op.with_main_in(self.dtype, self.op.arguments(self.others_dtype(), **sizes))

    def others_dtype(self):
        return torch.float64 if self.dtype == torch.float64 else torch.float32

    def check(self, arguments):
        actual = self.session(*self.model.tensors(arguments))
        exact = arguments if self.op.exact else cast(arguments, torch.float64)
        expected = self.model(*self.model.tensors(exact), module=driveops.reference)
        in_torch = self.model(*self.model.tensors(arguments))
        assert [each.dtype for each in actual] == [each.dtype for each in in_torch]
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            if self.op.exact:
                assert_identical(got, wanted)
            else:
                assert_rounded_once(got, wanted, f"result {index}", self.dtype)


@functools.cache
def _exported(op_id, custom_nodes, dtype):
    return Exported(next(op for op in OP_DB if op.full_name == op_id), custom_nodes, dtype)


def exported(op, custom_nodes, dtype=torch.float32):
    return _exported(op.full_name, custom_nodes, dtype)


@both_ways
def test_each_option_at_other_sizes(op, custom_nodes):
    graph = exported(op, custom_nodes)
    assert domains(graph.graph) - {""} == ({"driveops"} if custom_nodes else set())
    for grown in 0, 1, 5:
        graph.check(graph.arguments(grown))


@both_ways
def test_each_size_at_zero_and_one(op, custom_nodes):
    graph = exported(op, custom_nodes)
    for axis in graph.free_axes:
        minimum = int(axis in op.nonzero_sizes)
        if not custom_nodes and axis in ("depth", "height", "width"):
            minimum = MIN_SIDE.get(op.name, minimum)
        for size in {minimum, max(minimum, 1)}:
            graph.check(graph.arguments(**{axis: size}))


@both_ways
def test_sizes_that_threads_share(op, custom_nodes):
    graph = exported(op, custom_nodes)
    arguments = graph.arguments(
        **{axis: size for axis, size in op.large_sizes.items() if axis in graph.free_axes}
    )
    graph.check(arguments)
    if custom_nodes:
        tensors = graph.model.tensors(arguments)
        for num_threads in 1, 3:
            assert_identical(list(Session(graph.graph, num_threads)(*tensors)), graph.model(*tensors))


@pytest.mark.parametrize(("op", "custom_nodes"), [case for case in CASES if case.values[0].coordinates])
def test_extreme_value_in_each_coordinate_column(op, custom_nodes):
    graph = exported(op, custom_nodes)
    for name in op.coordinates:
        for value in torch.nan, torch.inf, -torch.inf, 2.0**100, -(2.0**100), 2.0**40:
            arguments = graph.arguments()
            rows = arguments[name].flatten(0, -2)
            for column in range(rows.shape[1]):
                rows[column::7, column] = value
            graph.check(arguments)


@both_ways
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.exports
def test_other_dtypes(op, custom_nodes, dtype):
    graph = Exported(op, custom_nodes, dtype)
    graph.check(graph.arguments())


@both_ways
@pytest.mark.exports
def test_int32_indices_and_sizes_that_are_constants(op, custom_nodes):
    arguments = map_tensors(op.arguments(), lambda t: t if t.is_floating_point() else t.int())
    model = EachOption(op, arguments, exported(op, custom_nodes).model.options[-1:])
    session = Session(export(model, model.tensors(arguments), custom_nodes))
    arguments = map_tensors(op.arguments(), lambda t: t if t.is_floating_point() else t.int())
    tensors = model.tensors(arguments)
    torch.testing.assert_close(list(session(*tensors)), model(*tensors), rtol=1e-4, atol=1e-4)
