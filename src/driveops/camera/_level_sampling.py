"""Registers the operators that sample packed feature maps, which have the same five inputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    Gradients,
    fake_gradient,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import CALLS, define_operator


def define_level_sampling(
    name: str, maps: str, fake: Callable[..., Tensor]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Returns the forward and the backward operator. `maps` is the name of the first argument."""
    inputs = (
        f"Tensor {maps}, Tensor spatial_shapes, Tensor level_start_index, Tensor sampling_locations, "
        "Tensor weights"
    )
    backward_name = f"_{name}_backward"
    backward_op = define_operator(
        f"{backward_name}(Tensor grad_output, {inputs}, "
        f"bool needs_{maps}, bool needs_sampling_locations, bool needs_weights, bool deterministic)"
        " -> (Tensor, Tensor, Tensor)",
        _fake_backward,
        backward=refuse_double_backward,
    )

    def backward(ctx: Any, grad_output: Tensor) -> Gradients:
        needs = (ctx.needs_input_grad[0], *ctx.needs_input_grad[3:])
        gradients = CALLS[backward_name](
            grad_output, *ctx.saved_tensors, *needs, torch.are_deterministic_algorithms_enabled()
        )
        grad_maps, grad_locations, grad_weights = only_needed(gradients, needs)
        return grad_maps, None, None, grad_locations, grad_weights

    return define_operator(f"{name}({inputs}) -> Tensor", fake, save_inputs(5), backward), backward_op


def level_sampling_gradients(
    backward_op: Callable[..., Any], tensors: tuple[Tensor, ...], needs: tuple[bool, ...]
) -> Gradients:
    """Of the maps, the locations and the weights. `tensors` are `grad_output` and the five inputs."""
    return only_needed(backward_op(*tensors, *needs, torch.are_deterministic_algorithms_enabled()), needs)


def _fake_backward(
    grad_output: Tensor,
    maps: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    *options: bool,
) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, (maps, locations, weights), options[:3]))
