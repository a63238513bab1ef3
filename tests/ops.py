"""Marks that run a test on the operators' records, as its parameter `op`."""

import pytest

from driveops_testing.arguments import tensor_names
from driveops_testing.op_db import OP_DB, OPERATORS
from driveops_testing.opinfo import OpInfo


def on_operators(ops):
    return pytest.mark.parametrize("op", list(ops), ids=lambda op: op.full_name)


def operators_where(condition):
    return on_operators(filter(condition, OP_DB))


def with_defaults(name):
    """The record as a new operator would have it: with none of the fields that give further inputs."""
    op = OPERATORS[name]
    kept = "variables", "options", "coordinates", "like_main", "channel_axis", "adapt", "main_result"
    fields = {field: getattr(op, field) for field in kept}
    return OpInfo(
        name, op.sample_inputs_func, op.sizes, op.large_sizes, variant_test_name="defaults", **fields
    )


every_operator = operators_where(lambda op: True)
differentiable_operators = operators_where(lambda op: op.variables)
operators_with_atomics = operators_where(lambda op: op.atomics)
operators_with_channels = operators_where(lambda op: "channels" in op.sizes)
operators_with_coordinates = operators_where(lambda op: op.coordinates)
operators_with_known_sizes = operators_where(lambda op: not op.sized_by_data)
operators_with_several_tensors = operators_where(lambda op: len(tensor_names(op.arguments())) > 1)

# With a gradient, with tensors in a list, with several results, and with integer tensors alone.
RECORDS_WITH_DEFAULTS = [
    with_defaults(name) for name in ("bev_pool", "multi_view_sample", "knn", "inverse_rules")
]
