from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import fake_gradient, only_needed, refuse_second_order, save_inputs
from driveops._operator import define_operator

_MOST_LEVELS = 8


def multi_view_sample(feature_maps: Sequence[Tensor], sampling_locations: Tensor, weights: Tensor) -> Tensor:
    """Samples each point in one view, and mixes the levels, as SparseBEV's `msmv_sampling` does.

    `out[b, q, :, p]` sums, over levels l, `weights[b, q, p, l]` times the bilinear sample at pixel
    `(x * (W - 1), y * (H - 1))`, with zeros around the map, in the view `round(z * (V - 1))`. Halves round
    away from zero. A point with a NaN coordinate, or in no view, gives 0 and gets zero gradients. Results do
    not depend on the number of threads. On CUDA the maps' gradients are repeatable under
    `torch.use_deterministic_algorithms(True)`, and all else always.

    Args:
        feature_maps: from 1 to 8 levels of `[B, V, H, W, C]`, of one floating-point dtype.
        sampling_locations: `[B, Q, P, 3]`, floating point: x, y and `view / (V - 1)`, each from 0 to 1.
        weights: `[B, Q, P, L]`, floating point, used as given.

    Returns:
        `[B, Q, C, P]`, with the maps' dtype and with C innermost in memory. Differentiable once, in all
        inputs; the gradient of z is 0.

    Example:
        >>> views = torch.tensor([[1.0, 2, 3], [10, 20, 30]]).view(1, 2, 1, 3, 1)
        >>> locations = torch.tensor([[0.25, 0, 0], [1, 0, 1]]).view(1, 1, 2, 3)
        >>> multi_view_sample([views], locations, torch.ones(1, 1, 2, 1)).flatten().tolist()
        [1.5, 30.0]
    """
    if not isinstance(feature_maps, Sequence) or not 1 <= len(feature_maps) <= _MOST_LEVELS:
        fact = len(feature_maps) if isinstance(feature_maps, Sequence) else type(feature_maps).__name__
        raise ValueError(
            f"multi_view_sample: feature_maps must be a list of 1 to {_MOST_LEVELS} tensors, got {fact}"
        )
    for level, feature_map in enumerate(feature_maps):
        if feature_map is None:  # which would end the list
            raise ValueError(f"multi_view_sample: feature_map_{level} must be a Tensor, got None")
    unused = (None,) * (_MOST_LEVELS - len(feature_maps))
    samples: Tensor = _forward(*feature_maps, *unused, sampling_locations, weights)
    return samples.transpose(-1, -2)


def _fake(first: Tensor, *others: Any) -> Tensor:
    return first.new_empty(*others[-2].shape[:3], first.shape[4])


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    *needs_maps, needs_locations, needs_weights = ctx.needs_input_grad
    bits = sum(1 << level for level, needed in enumerate(needs_maps) if needed)
    options = bits, needs_locations, needs_weights, torch.are_deterministic_algorithms_enabled()
    to_locations, to_weights, *to_maps = _backward(grad_output, *ctx.saved_tensors, *options)
    return tuple(only_needed((*to_maps, to_locations, to_weights), ctx.needs_input_grad))


def _fake_backward(grad_output: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *maps, locations, weights, bits, needs_locations, needs_weights, _ = arguments
    to_maps = [
        fake_gradient(maps[0] if feature_map is None else feature_map, bits >> level & 1)
        for level, feature_map in enumerate(maps)
    ]
    return fake_gradient(locations, needs_locations), fake_gradient(weights, needs_weights), *to_maps


# Each map has an argument of its own, because torch.func does not look into a list.
_LATER_MAPS = ", ".join(f"Tensor? feature_map_{level}" for level in range(1, _MOST_LEVELS))
_INPUTS = f"Tensor feature_map_0, {_LATER_MAPS}, Tensor sampling_locations, Tensor weights"
_forward = define_operator(
    f"multi_view_sample({_INPUTS}) -> Tensor", _fake, save_inputs(_MOST_LEVELS + 2), _differentiate
)
_backward = define_operator(
    f"_multi_view_sample_backward(Tensor grad_output, {_INPUTS}, int needs_feature_maps, "
    "bool needs_sampling_locations, bool needs_weights, bool deterministic)"
    f" -> ({', '.join(['Tensor'] * (2 + _MOST_LEVELS))})",
    _fake_backward,
    backward=refuse_second_order,
)
