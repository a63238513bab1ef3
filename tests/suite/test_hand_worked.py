"""The examples and error inputs of the operators' records."""

import pytest
import torch
from harness import assert_identical

import driveops
from driveops_testing.arguments import as_tuple, with_gradients
from driveops_testing.op_db import OP_DB

every_example = pytest.mark.parametrize(
    ("op", "example"),
    [pytest.param(op, each, id=f"{op.full_name}-{each.name}") for op in OP_DB for each in op.examples],
)


def assert_gives(module, op, example):
    arguments = with_gradients(example.arguments, example.gradients)
    results = as_tuple(getattr(module, op.name)(**op.adapt(**arguments)))
    assert_identical(results, as_tuple(example.result))
    if example.gradients:
        leaves = {name: arguments[name] for name in example.gradients}
        gradients = torch.autograd.grad(results[op.main_result].sum(), list(leaves.values()))
        assert_identical(dict(zip(leaves, gradients, strict=True)), example.gradients)


@every_example
@pytest.mark.usefixtures("variant")
def test_the_operator_gives_each_example(op, example):
    assert_gives(driveops, op, example)


@every_example
@pytest.mark.cpu
def test_the_reference_gives_each_example(op, example):
    assert_gives(driveops.reference, op, example)


@pytest.mark.parametrize(
    ("op", "error_input"),
    [
        pytest.param(op, each, id=f"{op.full_name}-{number}")
        for op in OP_DB
        for number, each in enumerate(op.error_inputs)
    ],
)
def test_each_error_input_raises(op, error_input):
    with pytest.raises(ValueError, match=f"^{op.name}: {error_input.error_regex}"):
        op(**op.arguments() | error_input.changes)
