"""A bad tensor raises ValueError that names operator, argument, expectation and fact. No input is changed."""

import re

import numpy as np
import pytest
import torch
from harness import assert_identical, evaluate
from ops import every_operator, operators_with_several_tensors

from driveops_testing.arguments import map_tensors, tensor_names


@every_operator
def test_wrong_rank(op):
    arguments = op.arguments()
    for name in tensor_names(arguments):
        tensor = arguments[name]
        for wrong in (tensor[0], tensor[None], tensor.sum())[name in op.batch_is_optional :]:
            fact = re.escape(str(list(wrong.shape)))
            with pytest.raises(ValueError, match=rf"^{op.name}: {name} must be \[.+\], got {fact}$"):
                op(**arguments | {name: wrong})
        with pytest.raises(ValueError, match=rf"{name} must be \[.+\], got \[1, 1, .+, \.\.\.\]$"):
            op(**arguments | {name: tensor[(None,) * 9]})


@every_operator
def test_wrong_dtype(op):
    arguments = op.arguments()
    for name in tensor_names(arguments):
        other = "int64" if arguments[name].is_floating_point() else "float32"
        for dtype, fact in (other, other), ("bool", "bool"), ("complex64", "another dtype"):
            with pytest.raises(ValueError, match=rf"^{op.name}: {name} must be .+ or .+, got {fact}$"):
                op(**arguments | {name: arguments[name].to(getattr(torch, dtype))})


@every_operator
def test_wrong_python_type(op):
    arguments = op.arguments() | op.options[-1]
    for name in arguments:
        with pytest.raises(ValueError, match=rf"{op.name}.*\b{name}\b"):
            op(**arguments | {name: "seven"})


@every_operator
@pytest.mark.on_device
def test_missing_tensor(op):
    arguments = op.arguments()
    for name in set(tensor_names(arguments)) - set(op.optional):
        with pytest.raises(ValueError, match=rf"{op.name}.*\b{name}\b"):
            op(**arguments | {name: None})


@operators_with_several_tensors
def test_tensors_on_different_devices(op):
    arguments = op.arguments()
    for name in tensor_names(arguments):
        with pytest.raises(ValueError, match=rf"^{op.name}: tensors must be on one device, got .*cpu.*meta"):
            op(**arguments | {name: arguments[name].to("meta")})


@every_operator
@pytest.mark.parametrize("convert", [np.int64, torch.tensor])
@pytest.mark.usefixtures("deterministic")
def test_integers_may_come_from_numpy_or_tensors(op, convert):
    def converted(value):
        if isinstance(value, tuple):
            return tuple(map(converted, value))
        return convert(value) if type(value) is int else value

    for options in op.options:
        arguments = op.arguments() | options
        assert_identical(op(**{name: converted(value) for name, value in arguments.items()}), op(**arguments))


@every_operator
def test_inputs_are_left_alone(op):
    arguments = op.arguments()
    before = map_tensors(arguments, torch.clone)
    evaluate(op, arguments, op.variables)
    for name in tensor_names(arguments):
        assert_identical(arguments[name], before[name])


@every_operator
def test_empty_result_keeps_the_autograd_link(op):
    for axis in op.sizes.keys() - op.nonzero_sizes:
        arguments = op.arguments(**{axis: 0})
        main = next(iter(arguments.values()))
        main.requires_grad_(main.is_floating_point())
        assert op(**arguments).requires_grad == bool(op.variables)
