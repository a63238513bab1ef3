from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    Gradients,
    export_to_grad,
    no_gradients,
    refuse_double_backward,
    required,
)
from driveops._operator import define_operator


def sparse_max_pool(features: Tensor, rules: Tensor) -> Tensor:
    """Sparse max pooling from a rulebook, as in Part-A2.

    Each channel is the maximum over the rows that an output reads. Inactive sites take no part, and an output
    that reads no row is 0. A maximum is NaN if one of its values is, and its gradient goes to the first
    kernel offset that has it. Results and gradients are deterministic on every device.

    Args:
        features: `[N, C]`, floating point.
        rules: `[K, M]`, as for `sparse_conv`.

    Returns:
        `[M, C]`, with the dtype of `features`. Differentiable once.

    Example:
        >>> sparse_max_pool(torch.tensor([[1.0], [-2], [3]]), torch.tensor([[-1, 2], [1, 0]])).tolist()
        [[-2.0], [3.0]]
    """
    pooled: Tensor = _op(features, rules)[0]
    return pooled


@export_to_grad
def sparse_max_pool_with_argmax(features: Tensor, rules: Tensor) -> tuple[Tensor, Tensor]:
    """`sparse_max_pool`, and the argmax that `sparse_max_pool_backward` needs.

    Returns:
        maxima: `[M, C]`.
        argmax: int32, of the same shape: the kernel offset of each maximum, or -1 if the output reads no row.
    """
    maxima, argmax = _op(features, rules)
    return maxima, argmax


@export_to_grad
def sparse_max_pool_backward(
    grad_output: Tensor, num_inputs: int, rules: Tensor, *, argmax: Tensor
) -> Tensor:
    """The gradient of `sparse_max_pool`: `[num_inputs, C]`.

    Args:
        grad_output: `[M, C]`.
        num_inputs: N, the number of rows of `features`.
        argmax: from `sparse_max_pool_with_argmax`.
    """
    argmax = required("sparse_max_pool_backward", "argmax", argmax).contiguous()
    grad_features: Tensor = _backward_op(grad_output, rules, argmax, num_inputs)
    return grad_features


def _fake(features: Tensor, rules: Tensor) -> tuple[Tensor, Tensor]:
    sizes = rules.shape[1], features.shape[1]
    return features.new_empty(sizes), features.new_empty(sizes, dtype=torch.int32)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(inputs[1], output[1])
    ctx.num_inputs = inputs[0].shape[0]


def _backward(ctx: Any, grad_output: Tensor | None, unused: None) -> Gradients:
    if grad_output is None:
        return no_gradients(ctx)
    return _backward_op(grad_output, *ctx.saved_tensors, ctx.num_inputs), None


def _fake_backward(grad_output: Tensor, rules: Tensor, argmax: Tensor, num_inputs: int) -> Tensor:
    return grad_output.new_empty(num_inputs, grad_output.shape[1])


_op = define_operator(
    "sparse_max_pool(Tensor features, Tensor rules) -> (Tensor, Tensor)", _fake, _setup_context, _backward
)
# `winners` is the argmax. Stored graphs hold the schema's names.
_backward_op = define_operator(
    "_sparse_max_pool_backward(Tensor grad_output, Tensor rules, Tensor winners, SymInt num_inputs)"
    " -> Tensor",
    _fake_backward,
    backward=refuse_double_backward,
)
