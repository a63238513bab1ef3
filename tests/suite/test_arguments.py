"""A bad tensor raises ValueError that names operator, argument, expectation and fact. No input is changed."""

import re

import numpy as np
import pytest
import torch
from harness import assert_identical, evaluate, map_tensors, tensor_names
from specs import every_operator, operators_with_several_tensors


@every_operator
def test_wrong_rank(spec):
    arguments = spec.arguments()
    for name in tensor_names(arguments):
        tensor = arguments[name]
        for wrong in (tensor[0], tensor[None], tensor.sum())[name in spec.batch_is_optional :]:
            fact = re.escape(str(list(wrong.shape)))
            with pytest.raises(ValueError, match=rf"^{spec.name}: {name} must be \[.+\], got {fact}$"):
                spec(**arguments | {name: wrong})
        with pytest.raises(ValueError, match=rf"{name} must be \[.+\], got \[1, 1, .+, \.\.\.\]$"):
            spec(**arguments | {name: tensor[(None,) * 9]})


@every_operator
def test_wrong_dtype(spec):
    arguments = spec.arguments()
    for name in tensor_names(arguments):
        other = "int64" if arguments[name].is_floating_point() else "float32"
        for dtype, fact in (other, other), ("bool", "bool"), ("complex64", "another dtype"):
            with pytest.raises(ValueError, match=rf"^{spec.name}: {name} must be .+ or .+, got {fact}$"):
                spec(**arguments | {name: arguments[name].to(getattr(torch, dtype))})


@every_operator
def test_wrong_python_type(spec):
    arguments = spec.arguments() | spec.options[-1]
    for name in arguments:
        with pytest.raises(ValueError, match=rf"{spec.name}.*\b{name}\b"):
            spec(**arguments | {name: "seven"})


@every_operator
@pytest.mark.on_device
def test_missing_tensor(spec):
    arguments = spec.arguments()
    for name in set(tensor_names(arguments)) - set(spec.optional):
        with pytest.raises(ValueError, match=rf"{spec.name}.*\b{name}\b"):
            spec(**arguments | {name: None})


@operators_with_several_tensors
def test_tensors_on_different_devices(spec):
    arguments = spec.arguments()
    for name in tensor_names(arguments):
        with pytest.raises(
            ValueError, match=rf"^{spec.name}: tensors must be on one device, got .*cpu.*meta"
        ):
            spec(**arguments | {name: arguments[name].to("meta")})


@every_operator
@pytest.mark.parametrize("convert", [np.int64, torch.tensor])
@pytest.mark.usefixtures("deterministic")
def test_integers_may_come_from_numpy_or_tensors(spec, convert):
    def converted(value):
        if isinstance(value, tuple):
            return tuple(map(converted, value))
        return convert(value) if type(value) is int else value

    for options in spec.options:
        arguments = spec.arguments() | options
        assert_identical(
            spec(**{name: converted(value) for name, value in arguments.items()}), spec(**arguments)
        )


@every_operator
def test_inputs_are_left_alone(spec):
    arguments = spec.arguments()
    before = map_tensors(arguments, torch.clone)
    evaluate(spec, arguments, spec.variables)
    for name in tensor_names(arguments):
        assert_identical(arguments[name], before[name])


@every_operator
def test_empty_result_keeps_the_autograd_link(spec):
    for axis in spec.sizes.keys() - spec.needs:
        arguments = spec.arguments(**{axis: 0})
        main = next(iter(arguments.values()))
        main.requires_grad_(main.is_floating_point())
        assert spec(**arguments).requires_grad == bool(spec.variables)
