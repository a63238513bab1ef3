"""Registers an operator that samples packed maps: its inputs are those, two tables, locations and weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import fake_gradient, only_needed, refuse_second_order, save_inputs
from driveops._operator import CALLS, define_operator


def define_level_sampling(name: str, maps: str, fake: Callable[..., Tensor]) -> Callable[..., Any]:
    """Returns the call of the forward pass. `maps` names its first argument."""
    inputs = (
        f"Tensor {maps}, Tensor spatial_shapes, Tensor level_start_index, Tensor sampling_locations, "
        "Tensor weights"
    )
    backward = f"_{name}_backward"
    define_operator(
        f"{backward}(Tensor grad_output, {inputs}, "
        f"bool needs_{maps}, bool needs_sampling_locations, bool needs_weights, bool deterministic)"
        " -> (Tensor, Tensor, Tensor)",
        _fake_backward,
        backward=refuse_second_order,
    )

    def differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        needs = (ctx.needs_input_grad[0], *ctx.needs_input_grad[3:])
        gradients = CALLS[backward](
            grad_output, *ctx.saved_tensors, *needs, torch.are_deterministic_algorithms_enabled()
        )
        to_maps, to_locations, to_weights = only_needed(gradients, needs)
        return to_maps, None, None, to_locations, to_weights

    return define_operator(f"{name}({inputs}) -> Tensor", fake, save_inputs(5), differentiate)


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
