"""Both kinds of graph equal the float64 reference, on other values and sizes than they were exported with."""

import functools

import pytest
import torch
from graphs import Model
from harness import assert_identical, assert_rounded_once
from onnx_graphs import Session, domains, export_each
from tensorrt_parser import FLOAT64, complaints

import driveops
from driveops.onnx._nodes import forward_operators
from driveops.onnx._table import STANDARD_FORMS
from driveops_testing.arguments import cast, tensor_names, with_int32_indices
from driveops_testing.op_db import OP_DB

# Sizes that a standard form builds into its nodes.
FIXED = {
    "deformable_attention": {"levels"},
    "deformable_aggregation": {"levels", "cameras"},
    "deform_conv2d": {"channels", "outputs"},
    "knn": {"columns"},
    "sparse_avg_pool": {"taps"},
    "sparse_conv": {"taps"},
    "sparse_max_pool": {"taps"},
}
# ONNX Runtime's GridSample and DeformConv refuse a map without pixels. A second level has half the side.
MIN_SIDE = {"deform_conv2d": 1, "deformable_attention": 2, "deformable_aggregation": 2}
CASES = [
    pytest.param(op, custom_nodes, id=f"{op.full_name}-{'nodes' if custom_nodes else 'standard'}")
    for custom_nodes, names in ((False, STANDARD_FORMS), (True, forward_operators()))
    for op in OP_DB
    if op.name in names
]
both_ways = pytest.mark.parametrize(("op", "custom_nodes"), CASES)
# The records whose nodes share an export.
GROUPS = [tuple(OP_DB[first : first + 12]) for first in range(0, len(OP_DB), 12)]
each_export = pytest.mark.parametrize(
    ("ops", "custom_nodes"),
    [pytest.param((op,), False, id=f"{op.full_name}-standard") for op in OP_DB if op.name in STANDARD_FORMS]
    + [pytest.param(ops, True, id="-".join([*(op.full_name for op in ops), "nodes"])) for ops in GROUPS],
)


class EachOption(Model):
    """One graph holds them all, since an export takes a second."""

    def __init__(self, op, arguments, options):
        super().__init__(op, arguments)
        self.options = options

    def forward(self, *tensors, module=driveops):
        arguments = dict(zip(self.names, tensors, strict=True)) | self.settings
        return [result for each in self.options for result in self.op.all_results(module, **arguments | each)]


class Exported:
    """`export_together` gives it a graph and a session."""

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
        if op.full_name in ("roi_align_rotated", "roi_align-max") and not custom_nodes:
            options = [each | {"sampling_ratio": max(each.get("sampling_ratio", 2), 1)} for each in options]
        example, other = self.arguments(grown=2), self.arguments(grown=0)
        self.model = EachOption(op, example, options)
        self.example = self.model.tensors(example)
        self.free = tuple(
            {
                axis: torch.export.Dim.AUTO
                for axis in range(first.ndim)
                if first.shape[axis] != second.shape[axis]
            }
            for first, second in zip(*map(self.model.tensors, (example, other)), strict=True)
        )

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
def export_together(ops, custom_nodes, dtype):
    parts = [Exported(op, custom_nodes, dtype) for op in ops]
    graphs = export_each([(part.model, part.example, part.free) for part in parts], custom_nodes)
    for part, graph in zip(parts, graphs, strict=True):
        part.graph, part.session = graph, Session(graph)
    return dict(zip(ops, parts, strict=True))


def exported(op, custom_nodes):
    ops = next(group for group in GROUPS if op in group) if custom_nodes else (op,)
    return export_together(ops, custom_nodes, torch.float32)[op]


@both_ways
def test_each_option_at_other_sizes(op, custom_nodes):
    graph = exported(op, custom_nodes)
    assert domains(graph.graph) - {""} == ({"driveops"} if custom_nodes else set())
    for grown in 0, 1, 5:
        graph.check(graph.arguments(grown))


@pytest.mark.parametrize("op", [op for op in OP_DB if op.name in STANDARD_FORMS], ids=lambda op: op.full_name)
def test_tensorrt_takes_each_standard_form(op):
    takes_calibration = op.name in ("frustum_cells", "lift_splat")
    assert complaints(exported(op, False).graph) == ({FLOAT64} if takes_calibration else set())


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
        # The kernel steps along so long an edge in float64, whose rounding decides where it ends.
        huge = () if op.name == "border_align" and not custom_nodes else (2.0**100, -(2.0**100), 2.0**40)
        for value in torch.nan, torch.inf, -torch.inf, *huge:
            arguments = graph.arguments()
            rows = arguments[name].flatten(0, -2)
            for column in range(rows.shape[1]):
                rows[column::7, column] = value
            graph.check(arguments)


@each_export
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.exports
def test_other_dtypes(ops, custom_nodes, dtype):
    for graph in export_together.__wrapped__(ops, custom_nodes, dtype).values():
        graph.check(graph.arguments())


@each_export
@pytest.mark.exports
def test_int32_indices_and_sizes_that_are_constants(ops, custom_nodes):
    def narrowed(op):
        return with_int32_indices(op.arguments())

    models = [EachOption(op, narrowed(op), exported(op, custom_nodes).model.options[-1:]) for op in ops]
    examples = [model.tensors(narrowed(model.op)) for model in models]
    graphs = export_each([(*each, None) for each in zip(models, examples, strict=True)], custom_nodes)
    for model, graph, (first, *others) in zip(models, graphs, examples, strict=True):
        tensors = first.roll(1, 0), *others  # a new draw may have other sizes
        torch.testing.assert_close(list(Session(graph)(*tensors)), model(*tensors), rtol=1e-4, atol=1e-4)
