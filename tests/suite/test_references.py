"""The references stand in for the operators in the demo and in users' own checks."""

import inspect

import pytest
import torch
from harness import with_gradients
from specs import differentiable_operators, operators_where

from driveops import reference

PLACES = ("coords", "cells", "cell_index", "indices", "rules", "boxes2", "camera_to_ego", "rois", "offset")


def far_away(name, places):
    if not places.is_floating_point():
        return torch.full_like(places, -1)
    places = places.clone()
    if name == "rois":  # whose sides must stay small
        places[:, [1, 3] if places.shape[1] == 5 else 1] += 1e4
    elif name == "camera_to_ego":
        places[..., :3, 3] += 1e4
    else:
        places += 1e4
    return places


@differentiable_operators
def test_a_result_that_nothing_reaches_still_has_gradients(spec):
    usual = spec.arguments(torch.float64)
    cases = {
        axis: spec.arguments(torch.float64, **{axis: 0}) for axis in spec.sizes if axis not in spec.needs
    }
    for name in usual.keys() & {*PLACES, *spec.coordinates}:
        cases[name] = usual | {name: far_away(name, usual[name])}
    for case, arguments in cases.items():
        arguments = with_gradients(arguments, spec.variables)
        output = spec.reference(**arguments)
        assert output.requires_grad, case
        leaves = [arguments[name] for name in spec.variables]
        gradients = torch.autograd.grad(output.sum(), leaves, allow_unused=True)
        assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients), case


def named_options(spec):
    parameters = inspect.signature(getattr(reference, spec.name)).parameters.values()
    return [parameter.name for parameter in parameters if isinstance(parameter.default, str)]


@operators_where(named_options)
def test_an_unknown_option_is_not_taken_for_another(spec):
    for name in named_options(spec):
        with pytest.raises(ValueError, match=f"{name} must be one of .*, got 'bicubic'"):
            spec.reference(**spec.arguments(torch.float64) | {name: "bicubic"})
