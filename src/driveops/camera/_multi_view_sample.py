from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    Gradients,
    check_tensors,
    checked_mask,
    export_to_grad,
    fake_gradient,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import define_operator

_MAX_LEVELS = 8


def multi_view_sample(feature_maps: Sequence[Tensor], sampling_locations: Tensor, weights: Tensor) -> Tensor:
    """Samples each point in one view and mixes the levels, as SparseBEV's `msmv_sampling` does.

    `out[b, q, :, p]` sums, over levels l, `weights[b, q, p, l]` times the bilinear sample at pixel
    `(x * (W - 1), y * (H - 1))`, with zeros around the map, in the view `round(z * (V - 1))`. Halves round
    away from zero. A point with a NaN coordinate, or in no view, gives 0 and gets zero gradients. So does a
    pixel position of exactly -1.

    On CUDA the maps' gradients use atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        feature_maps: from 1 to 8 levels of `[B, V, H, W, C]`, of one floating-point dtype. H and W are at
            most 2^24.
        sampling_locations: `[B, Q, P, 3]`, floating point: x, y and `view / (V - 1)`, each from 0 to 1.
        weights: `[B, Q, P, L]`, floating point, used as given.

    Returns:
        `[B, Q, C, P]`, with the maps' dtype. C is innermost in memory, so use `reshape` on it, not `view`.
        Differentiable once, in all inputs; the gradient of z is 0.

    Example:
        >>> views = torch.tensor([[1.0, 2, 3], [10, 20, 30]]).view(1, 2, 1, 3, 1)
        >>> locations = torch.tensor([[0.25, 0, 0], [1, 0, 1]]).view(1, 1, 2, 3)
        >>> multi_view_sample([views], locations, torch.ones(1, 1, 2, 1)).flatten().tolist()
        [1.5, 30.0]
    """
    samples: Tensor = _op(*_padded_levels("multi_view_sample", feature_maps), sampling_locations, weights)
    return samples.transpose(-1, -2)


@export_to_grad
def multi_view_sample_backward(
    grad_output: Tensor,
    feature_maps: Sequence[Tensor],
    sampling_locations: Tensor,
    weights: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True, True),
) -> tuple[list[Tensor] | None, Tensor | None, Tensor | None]:
    """The gradients of `multi_view_sample`, from `grad_output` `[B, Q, C, P]`.

    Returns:
        A list with the gradient of each level of `feature_maps`, and the gradients of `sampling_locations`
        and `weights`. Each is shaped like its input.
    """
    name = "multi_view_sample_backward"
    inputs = *_padded_levels(name, feature_maps), sampling_locations, weights
    needs_maps, *needs = checked_mask(name, output_mask, 3)
    check_tensors(name, grad_output=grad_output, sampling_locations=sampling_locations)
    # The kernel gets it transposed, so its message would not show the caller's shape.
    if sampling_locations.ndim == 4 and feature_maps[0].ndim == 5:
        batch_size, num_queries, num_points, _ = sampling_locations.shape
        expected = [batch_size, num_queries, feature_maps[0].shape[4], num_points]
        if list(grad_output.shape) != expected:
            raise ValueError(
                f"{name}: grad_output must be [B, Q, C, P] = {expected}, got {list(grad_output.shape)}"
            )
    bits = (1 << len(feature_maps)) - 1 if needs_maps else 0
    gradients = _backward_op(
        grad_output.mT, *inputs, bits, *needs, torch.are_deterministic_algorithms_enabled()
    )
    grad_locations, grad_weights = only_needed(gradients[:2], needs)
    return list(gradients[2 : 2 + len(feature_maps)]) if needs_maps else None, grad_locations, grad_weights


def _padded_levels(operator: str, feature_maps: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    """The schema's arguments for the maps: None follows the last level."""
    if not isinstance(feature_maps, Sequence) or not 1 <= len(feature_maps) <= _MAX_LEVELS:
        fact = len(feature_maps) if isinstance(feature_maps, Sequence) else type(feature_maps).__name__
        raise ValueError(f"{operator}: feature_maps must be a list of 1 to {_MAX_LEVELS} tensors, got {fact}")
    for level, feature_map in enumerate(feature_maps):
        if feature_map is None:  # which would end the list
            raise ValueError(f"{operator}: feature_map_{level} must be a Tensor, got None")
    return *feature_maps, *(None,) * (_MAX_LEVELS - len(feature_maps))


def _fake(first: Tensor, *others: Any) -> Tensor:
    return first.new_empty(*others[-2].shape[:3], first.shape[4])


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    *needs_maps, needs_locations, needs_weights = ctx.needs_input_grad
    bits = sum(1 << level for level, needed in enumerate(needs_maps) if needed)
    options = bits, needs_locations, needs_weights, torch.are_deterministic_algorithms_enabled()
    grad_locations, grad_weights, *grad_maps = _backward_op(grad_output, *ctx.saved_tensors, *options)
    return only_needed((*grad_maps, grad_locations, grad_weights), ctx.needs_input_grad)


def _fake_backward(grad_output: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *maps, locations, weights, bits, needs_locations, needs_weights, _ = arguments
    grad_maps = [
        fake_gradient(maps[0] if feature_map is None else feature_map, bits >> level & 1)
        for level, feature_map in enumerate(maps)
    ]
    return fake_gradient(locations, needs_locations), fake_gradient(weights, needs_weights), *grad_maps


# Each map has an argument of its own, because torch.func does not look into a list.
_LATER_MAPS = ", ".join(f"Tensor? feature_map_{level}" for level in range(1, _MAX_LEVELS))
_INPUTS = f"Tensor feature_map_0, {_LATER_MAPS}, Tensor sampling_locations, Tensor weights"
_op = define_operator(
    f"multi_view_sample({_INPUTS}) -> Tensor", _fake, save_inputs(_MAX_LEVELS + 2), _backward
)
_backward_op = define_operator(
    f"_multi_view_sample_backward(Tensor grad_output, {_INPUTS}, int needs_feature_maps, "
    "bool needs_sampling_locations, bool needs_weights, bool deterministic)"
    f" -> ({', '.join(['Tensor'] * (2 + _MAX_LEVELS))})",
    _fake_backward,
    backward=refuse_double_backward,
)
