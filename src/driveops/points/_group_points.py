from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import fake_gradient, only_needed, refuse_second_order, save_inputs
from driveops._operator import define_operator


def group_points(features: Tensor, indices: Tensor) -> Tensor:
    """The rows of `features` at the indices that sampling or a search gave.

    Args:
        features: `[B, N, C]`, or `[N, C]` for stacked clouds or a single one. Floating point.
        indices: `[B, M]` or `[B, M, K]`, without `B` if `features` has none; int32 or int64. -1 gives a row
            of zeros. Any other index outside the cloud raises on the CPU, and gives NaN on CUDA.

    Returns:
        `[*indices.shape, C]`. Differentiable to any order. On CUDA the gradient is repeatable in
        deterministic mode.

    Example:
        >>> features = torch.tensor([[1.0, 10], [2, 20], [3, 30]])
        >>> group_points(features, torch.tensor([2, -1, 0])).tolist()
        [[3.0, 30.0], [0.0, 0.0], [1.0, 10.0]]
    """
    grouped: Tensor = _group(features, indices)
    return grouped


def interpolate_points(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """`(group_points(features, indices) * weights[..., None]).sum(dim=-2)`, without forming the groups.

    Args:
        features: as for `group_points`.
        indices: `[B, M, K]` or `[M, K]`. An index of -1 adds nothing, whatever its weight.
        weights: of that shape, floating point. They are not normalised.

    Returns:
        `[B, M, C]` or `[M, C]`, with the dtype of `features`. Differentiable once, in `features` and
        `weights`.

    Example:
        >>> features = torch.tensor([[1.0], [2], [4]])
        >>> interpolate_points(features, torch.tensor([[0, 2]]), torch.tensor([[0.75, 0.25]])).tolist()
        [[1.75]]
    """
    interpolated: Tensor = _interpolate(features, indices, weights)
    return interpolated


def sum_into_points(groups: Tensor, indices: Tensor, feature_sizes: Sequence[int]) -> Tensor:
    """The transpose of `group_points`."""
    sums: Tensor = _group_backward(
        groups, indices, feature_sizes, torch.are_deterministic_algorithms_enabled()
    )
    return sums


def _fake_group(features: Tensor, indices: Tensor) -> Tensor:
    return features.new_empty(*indices.shape, features.shape[-1])


def _save_group(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.feature_sizes = inputs[0].shape


def _differentiate_group(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    return sum_into_points(grad_output, ctx.saved_tensors[0], ctx.feature_sizes), None


def _fake_group_backward(
    grad_output: Tensor, indices: Tensor, sizes: list[int], deterministic: bool
) -> Tensor:
    return grad_output.new_empty(sizes)


def _differentiate_group_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _group(gradient, *ctx.saved_tensors), None, None, None


def _fake_interpolate(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    return features.new_empty(*indices.shape[:-1], features.shape[-1])


def _differentiate_interpolate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad[0], ctx.needs_input_grad[2]
    deterministic = torch.are_deterministic_algorithms_enabled()
    features, weights = only_needed(
        _interpolate_backward(grad_output, *ctx.saved_tensors, *needs, deterministic), needs
    )
    return features, None, weights


def _fake_interpolate_backward(
    grad_output: Tensor, features: Tensor, indices: Tensor, weights: Tensor, *flags: bool
) -> tuple[Tensor, Tensor]:
    return fake_gradient(features, flags[0]), fake_gradient(weights, flags[1])


_group = define_operator(
    "group_points(Tensor features, Tensor indices) -> Tensor", _fake_group, _save_group, _differentiate_group
)
_group_backward = define_operator(
    "_group_points_backward(Tensor grad_output, Tensor indices, SymInt[] feature_sizes, bool deterministic)"
    " -> Tensor",
    _fake_group_backward,
    _save_group,
    _differentiate_group_backward,
)
_INPUTS = "Tensor features, Tensor indices, Tensor weights"
_interpolate = define_operator(
    f"interpolate_points({_INPUTS}) -> Tensor", _fake_interpolate, save_inputs(3), _differentiate_interpolate
)
_interpolate_backward = define_operator(
    f"_interpolate_points_backward(Tensor grad_output, {_INPUTS}, bool needs_features, bool needs_weights, "
    "bool deterministic) -> (Tensor, Tensor)",
    _fake_interpolate_backward,
    backward=refuse_second_order,
)
