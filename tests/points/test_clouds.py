"""Padded, stacked and single clouds, in every operator that takes them."""

import random

import pytest
import torch
from counting import counted_work
from harness import assert_identical, assert_matches_reference
from ops import operators_where

import driveops
from driveops_testing.arguments import map_tensors, tensor_names
from driveops_testing.op_db import OP_DB

CLOUD_OPS = [op for op in OP_DB if op.takes_clouds]
cloud_operators = operators_where(lambda op: op in CLOUD_OPS)
stacked_operators = operators_where(lambda op: op in CLOUD_OPS and op.optional)
operators_of_unknown_size = operators_where(lambda op: op in CLOUD_OPS and "padded" in op.arguments())


def in_form(form, arguments, batch):
    """Sample inputs as clouds of equal size, or as one."""
    is_padded = arguments["points"].ndim == 3
    others = {name: value for name, value in arguments.items() if not name.endswith("counts")}
    stacked = map_tensors(others, lambda tensor: tensor.flatten(0, 1) if is_padded else tensor)
    if form == "padded":
        return map_tensors(stacked, lambda tensor: tensor.unflatten(0, (batch, len(tensor) // batch)))
    names = (
        {"point_counts": "points", "query_counts": "queries"}
        if "queries" in others
        else {"point_counts": "points"}
    )
    counts = {name: torch.full((batch,), len(stacked[rows]) // batch) for name, rows in names.items()}
    return stacked | (counts if form == "stacked" else {})


@cloud_operators
@pytest.mark.parametrize("form", ["padded", "stacked", "single"])
@pytest.mark.usefixtures("variant")
def test_each_form(op, form):
    for seed, points in enumerate([0, 1, 15, 16, 17, 33, 255, 256, 257, 1025]):
        chance = random.Random(seed)
        batch = chance.randint(1, 3)
        arguments = in_form(form, op.arguments(batch=batch, points=points), batch) | chance.choice(op.options)
        shapes = op.all_results(**map_tensors(arguments, lambda tensor: tensor.to("meta")))
        assert [each.shape for each in shapes] == [each.shape for each in op.all_results(**arguments)]
        arguments["points"][..., 1::5, chance.randrange(3)] = torch.nan
        assert_matches_reference(op, arguments | ({"padded": seed % 2 == 0} if "padded" in arguments else {}))


@stacked_operators
@pytest.mark.usefixtures("variant")
def test_many_clouds_of_which_some_are_empty(op):
    arguments = op.arguments(batch=70, points=2)
    assert (arguments[op.optional[0]] == 0).any()
    assert_matches_reference(op, arguments)


BAD_COUNTS = pytest.mark.parametrize(
    ("change", "fact"),
    [((1, 0), "a s"), ((-1, 0), "a s"), ((-999, 999), "a size of -"), ((2**62, -(2**62)), "a size of 46")],
)


@stacked_operators
@BAD_COUNTS
@pytest.mark.cpu
def test_bad_counts_raise(op, change, fact):
    for name in op.optional:
        arguments = op.arguments()
        with pytest.raises(
            ValueError, match=rf"^{op.name}: {name} must be sizes that sum to \d+, got {fact}"
        ):
            op(**arguments | {name: arguments[name] + torch.tensor(change)})


@stacked_operators
@BAD_COUNTS
@pytest.mark.cuda
def test_bad_counts_leave_all_clouds_empty_on_cuda(op, change, fact):
    for name in op.optional:
        arguments = op.arguments()
        without_points = arguments | {"points": arguments["points"] * torch.nan}
        expected = op.all_results(driveops.reference, **without_points)
        if op.name == "knn":
            expected = tuple(x * torch.nan if x.is_floating_point() else x for x in expected)
        assert_identical(
            op.all_results(**arguments | {name: arguments[name] + torch.tensor(change)}), expected
        )


@operators_of_unknown_size
@pytest.mark.cuda
def test_bad_counts_raise_on_cuda_where_the_call_waits(op):
    arguments = op.arguments() | {"padded": False}
    assert_matches_reference(
        op, arguments | {"points": arguments["points"] * torch.nan}
    )  # empty, but no error
    for name in op.optional:
        with pytest.raises(ValueError, match=rf"^{op.name}: {name} must be sizes that sum to \d+, got a s"):
            op(**arguments | {name: arguments[name] + 1})


@cloud_operators
def test_too_many_points_are_refused_at_once(op):
    arguments = in_form("single", op.arguments(), 2)
    with pytest.raises(ValueError, match=r"points must be under 2\^31 - 1 points"):
        op(**arguments | {"points": arguments["points"][:1].expand(2**31, -1)})


@operators_of_unknown_size
def test_a_limit_of_minus_one_is_none(op):
    arguments = op.arguments() | {"padded": False}
    limit = "max_neighbors" if "queries" in arguments else "max_voxels"
    assert_identical(op(**arguments | {limit: -1}), op(**arguments | {limit: None}))
    assert_matches_reference(op, arguments | {limit: -1})


@operators_of_unknown_size
@pytest.mark.emulator
def test_only_a_result_of_unknown_size_waits_for_the_gpu(op):
    for padded, waits in (True, 0), (False, 1):
        with counted_work() as work:
            op(**op.arguments() | {"padded": padded})
        assert work["waits"] == waits


@operators_of_unknown_size
@pytest.mark.cpu
def test_a_result_of_unknown_size_compiles_and_exports(op):
    example, other = (op.arguments(points=points) | {"padded": False} for points in (50, 70))
    names = tensor_names(example)

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return op(**example | dict(zip(names, tensors, strict=True))) * 2

    tensors = tuple(example[name] for name in names)
    free = (({0: torch.export.Dim.AUTO},) * len(names),)
    exported = torch.export.export(Model(), tensors, dynamic_shapes=free).module()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for function in exported, torch.compile(Model(), fullgraph=True, dynamic=True, backend="aot_eager"):
            assert_matches_reference(
                op,
                other,
                lambda function=function, **given: function(*(given[name] for name in names)).div(
                    2, rounding_mode=None if op.variables else "floor"
                ),
            )
