from typing import Any

from torch import Tensor

from driveops._gradients import Gradients, export_to_grad, refuse_double_backward
from driveops._operator import define_operator


def sparse_avg_pool(features: Tensor, rules: Tensor) -> Tensor:
    """Sparse average pooling from a rulebook, as in spconv.

    Each channel is the mean over the rows that an output reads. Inactive sites do not count, and an output
    that reads no row is 0. Results and gradients are deterministic on every device.

    Args:
        features: `[N, C]`, floating point.
        rules: `[K, M]`, as for `sparse_conv`.

    Returns:
        `[M, C]`, with the dtype of `features`. Differentiable once.

    Example:
        >>> import torch
        >>> sparse_avg_pool(torch.tensor([[1.0], [-2], [3]]), torch.tensor([[-1, 2], [1, 0]])).tolist()
        [[-2.0], [2.0]]
    """
    means: Tensor = _op(features, rules)
    return means


@export_to_grad
def sparse_avg_pool_backward(grad_output: Tensor, num_inputs: int, rules: Tensor) -> Tensor:
    """The gradient of `sparse_avg_pool`: `[num_inputs, C]`.

    Args:
        grad_output: `[M, C]`.
        num_inputs: N, the number of rows of `features`.
    """
    grad_features: Tensor = _backward_op(grad_output, rules, num_inputs)
    return grad_features


def _fake(features: Tensor, rules: Tensor) -> Tensor:
    return features.new_empty(rules.shape[1], features.shape[1])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.num_inputs = inputs[0].shape[0]


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    return _backward_op(grad_output, *ctx.saved_tensors, ctx.num_inputs), None


def _fake_backward(grad_output: Tensor, rules: Tensor, num_inputs: int) -> Tensor:
    return grad_output.new_empty(num_inputs, grad_output.shape[1])


_op = define_operator(
    "sparse_avg_pool(Tensor features, Tensor rules) -> Tensor", _fake, _setup_context, _backward
)
_backward_op = define_operator(
    "_sparse_avg_pool_backward(Tensor grad_output, Tensor rules, SymInt num_inputs) -> Tensor",
    _fake_backward,
    backward=refuse_double_backward,
)
