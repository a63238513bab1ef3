"""The references stand in for the operators in the demo and in users' own checks."""

import inspect

import pytest
import torch
from ops import differentiable_operators, operators_where

import driveops
from driveops_testing.arguments import with_gradients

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
def test_a_result_that_nothing_reaches_still_has_gradients(op):
    usual = op.arguments(torch.float64)
    cases = {
        axis: op.arguments(torch.float64, **{axis: 0}) for axis in op.sizes if axis not in op.nonzero_sizes
    }
    for name in usual.keys() & {*PLACES, *op.coordinates}:
        cases[name] = usual | {name: far_away(name, usual[name])}
    for case, arguments in cases.items():
        arguments = with_gradients(arguments, op.variables)
        output = op.reference(**arguments)
        assert output.requires_grad, case
        leaves = [arguments[name] for name in op.variables]
        gradients = torch.autograd.grad(output.sum(), leaves, allow_unused=True)
        assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients), case


def named_options(op):
    parameters = inspect.signature(getattr(driveops, op.name)).parameters.values()
    return [parameter.name for parameter in parameters if isinstance(parameter.default, str)]


@operators_where(named_options)
def test_an_unknown_option_is_not_taken_for_another(op):
    for name in named_options(op):
        with pytest.raises(ValueError, match=f"{name} must be one of .*, got 'bicubic'"):
            op.reference(**op.arguments(torch.float64) | {name: "bicubic"})
