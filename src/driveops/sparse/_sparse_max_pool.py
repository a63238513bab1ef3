from typing import Any

import torch
from torch import Tensor

from driveops._gradients import leave_out_zero_gradients, no_gradients, refuse_second_order
from driveops._operator import define_operator


def sparse_max_pool(features: Tensor, rules: Tensor) -> Tensor:
    """The maximum of each channel over the rows that an output reads. Inactive sites take no part.

    An output that reads no row is 0. A maximum is NaN if one of its values is, and its gradient goes through
    the first tap that has it.

    Args:
        features: `[N, C]`, floating point.
        rules: `[K, M]`, as for `sparse_conv`.

    Returns:
        `[M, C]`, with the dtype of `features`. Differentiable once.

    Example:
        >>> sparse_max_pool(torch.tensor([[1.0], [-2], [3]]), torch.tensor([[-1, 2], [1, 0]])).tolist()
        [[-2.0], [3.0]]
    """
    pooled: Tensor = _forward(features, rules)[0]
    return pooled


def _fake(features: Tensor, rules: Tensor) -> tuple[Tensor, Tensor]:
    sizes = rules.shape[1], features.shape[1]
    return features.new_empty(sizes), features.new_empty(sizes, dtype=torch.int32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    leave_out_zero_gradients(ctx)
    ctx.save_for_backward(inputs[1], output[1])
    ctx.num_inputs = inputs[0].shape[0]


def _differentiate(ctx: Any, grad_output: Tensor | None, unused: None) -> tuple[Tensor | None, ...]:
    if grad_output is None:
        return no_gradients(ctx)
    return _backward(grad_output, *ctx.saved_tensors, ctx.num_inputs), None


def _fake_backward(grad_output: Tensor, rules: Tensor, winners: Tensor, num_inputs: int) -> Tensor:
    return grad_output.new_empty(num_inputs, grad_output.shape[1])


# The second result is the tap that gave each maximum.
_forward = define_operator(
    "sparse_max_pool(Tensor features, Tensor rules) -> (Tensor, Tensor)", _fake, _save, _differentiate
)
_backward = define_operator(
    "_sparse_max_pool_backward(Tensor grad_output, Tensor rules, Tensor winners, SymInt num_inputs)"
    " -> Tensor",
    _fake_backward,
    backward=refuse_second_order,
)
