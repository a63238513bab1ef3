from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    Gradients,
    checked_mask,
    export_to_grad,
    fake_gradient,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import define_operator


def group_points(features: Tensor, indices: Tensor) -> Tensor:
    """Gathers rows of features at the indices from sampling or a neighbour search, as in PointNet++.

    On CUDA the gradient uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        features: `[B, N, C]`, or `[N, C]` for stacked clouds or a single one. Floating point.
        indices: `[B, M]` or `[B, M, K]`, without `B` if `features` has none; int32 or int64. -1 gives a row
            of zeros.

    Returns:
        `[*indices.shape, C]`. Differentiable to any order.

    Raises:
        ValueError: for any other index outside the cloud. On CUDA its row is NaN instead, and adds nothing
            to the gradient.

    Example:
        >>> features = torch.tensor([[1.0, 10], [2, 20], [3, 30]])
        >>> group_points(features, torch.tensor([2, -1, 0])).tolist()
        [[3.0, 30.0], [0.0, 0.0], [1.0, 10.0]]
    """
    grouped: Tensor = _group_op(features, indices)
    return grouped


def interpolate_points(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """A weighted sum of each query's neighbours, as in PointNet++'s feature propagation.

    It is `(group_points(features, indices) * weights[..., None]).sum(dim=-2)`, without storing the groups.
    Bad indices and the determinism of the gradient of `features` are as in `group_points`.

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
    interpolated: Tensor = _interpolate_op(features, indices, weights)
    return interpolated


@export_to_grad
def group_points_backward(grad_output: Tensor, features_size: Sequence[int], indices: Tensor) -> Tensor:
    """The gradient of `group_points`: a scatter-add of rows.

    Args:
        grad_output: `[*indices.shape, C]`.
        features_size: `(B, N, C)` or `(N, C)`, the shape of `features` and of its gradient.

    Example:
        >>> group_points_backward(torch.tensor([[1.0], [2], [4]]), (3, 1), torch.tensor([2, -1, 2])).tolist()
        [[0.0], [0.0], [5.0]]
    """
    grad_features: Tensor = _group_backward_op(
        grad_output, indices, features_size, torch.are_deterministic_algorithms_enabled()
    )
    return grad_features


@export_to_grad
def interpolate_points_backward(
    grad_output: Tensor,
    features: Tensor,
    indices: Tensor,
    weights: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `interpolate_points`, from `grad_output` `[B, M, C]` or `[M, C]`.

    Returns:
        The gradients of `features` and `weights`, each shaped like its input. Only the second reads the
        values of `features`.
    """
    needs = checked_mask("interpolate_points_backward", output_mask, 2)
    options = *needs, torch.are_deterministic_algorithms_enabled()
    return only_needed(_interpolate_backward_op(grad_output, features, indices, weights, *options), needs)


def _fake_group(features: Tensor, indices: Tensor) -> Tensor:
    return features.new_empty(*indices.shape, features.shape[-1])


def _setup_group_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.features_size = inputs[0].shape


def _group_backward(ctx: Any, grad_output: Tensor) -> Gradients:
    return group_points_backward(grad_output, ctx.features_size, ctx.saved_tensors[0]), None


def _fake_group_backward(
    grad_output: Tensor, indices: Tensor, sizes: list[int], deterministic: bool
) -> Tensor:
    return grad_output.new_empty(sizes)


def _group_double_backward(ctx: Any, gradient: Tensor) -> Gradients:
    return _group_op(gradient, *ctx.saved_tensors), None, None, None


def _fake_interpolate(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    return features.new_empty(*indices.shape[:-1], features.shape[-1])


def _interpolate_backward(ctx: Any, grad_output: Tensor) -> Gradients:
    needs = ctx.needs_input_grad[0], ctx.needs_input_grad[2]
    deterministic = torch.are_deterministic_algorithms_enabled()
    grad_features, grad_weights = only_needed(
        _interpolate_backward_op(grad_output, *ctx.saved_tensors, *needs, deterministic), needs
    )
    return grad_features, None, grad_weights


def _fake_interpolate_backward(
    grad_output: Tensor, features: Tensor, indices: Tensor, weights: Tensor, *flags: bool
) -> tuple[Tensor, Tensor]:
    return fake_gradient(features, flags[0]), fake_gradient(weights, flags[1])


_group_op = define_operator(
    "group_points(Tensor features, Tensor indices) -> Tensor",
    _fake_group,
    _setup_group_context,
    _group_backward,
)
_group_backward_op = define_operator(
    "_group_points_backward(Tensor grad_output, Tensor indices, SymInt[] feature_sizes, bool deterministic)"
    " -> Tensor",
    _fake_group_backward,
    _setup_group_context,
    _group_double_backward,
)
_INPUTS = "Tensor features, Tensor indices, Tensor weights"
_interpolate_op = define_operator(
    f"interpolate_points({_INPUTS}) -> Tensor", _fake_interpolate, save_inputs(3), _interpolate_backward
)
_interpolate_backward_op = define_operator(
    f"_interpolate_points_backward(Tensor grad_output, {_INPUTS}, bool needs_features, bool needs_weights, "
    "bool deterministic) -> (Tensor, Tensor)",
    _fake_interpolate_backward,
    backward=refuse_double_backward,
)
