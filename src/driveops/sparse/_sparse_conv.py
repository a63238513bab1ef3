from typing import Any

from torch import Tensor

from driveops._gradients import fake_gradient, only_needed, refuse_second_order, save_inputs
from driveops._operator import define_operator


def sparse_conv(features: Tensor, rules: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A convolution on rows: `out[m] = bias + sum(weight[:, k] @ features[rules[k, m]] for each tap k)`.

    The layers of `driveops.sparse` build the rules and call this. Results and gradients are repeatable on
    every device. On CUDA, `features` and `weight` of one half type run on tensor cores.

    Args:
        features: `[N, C]`, floating point, like `weight` and `bias`.
        rules: `[K, M]`, int32 or int64, from `submanifold_rules`, `strided_rules` or `inverse_rules`. A
            negative entry adds nothing. One from N on raises on the CPU and gives NaN on CUDA, as does the
            gradient of `features` if a tap names a row twice.
        weight: `[O, K, C]`, with any strides.
        bias: `[O]`.

    Returns:
        `[M, O]`, with the dtype of `features`. Differentiable once, in `features`, `weight` and `bias`.

    Example:
        >>> import torch
        >>> features, weight = torch.tensor([[1.0], [2], [3]]), torch.tensor([[[10.0], [100]]])
        >>> sparse_conv(features, torch.tensor([[-1, 2], [1, 0]]), weight).tolist()
        [[200.0], [130.0]]
    """
    return convolve(features, rules, weight, bias, mirrored=False)


def convolve(features: Tensor, rules: Tensor, weight: Tensor, bias: Tensor | None, mirrored: bool) -> Tensor:
    """`mirrored` vouches that `rules.flip(0)` are the inverse rules, which spares the backward pass them."""
    output: Tensor = _forward(features, rules, weight, bias, mirrored)
    return output


def _fake(features: Tensor, rules: Tensor, weight: Tensor, *others: Any) -> Tensor:
    return features.new_empty(rules.shape[1], weight.shape[0])


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad[0], *ctx.needs_input_grad[2:4]
    gradients = _backward(grad_output, *ctx.saved_tensors, *ctx.options, *needs)
    to_features, to_weight, to_bias = only_needed(gradients, needs)
    return to_features, None, to_weight, to_bias, None


def _fake_backward(
    grad_output: Tensor, features: Tensor, rules: Tensor, weight: Tensor, bias: Tensor | None, *flags: bool
) -> tuple[Tensor, ...]:
    tensors = features, weight, features.new_empty(0) if bias is None else bias
    return tuple(map(fake_gradient, tensors, flags[1:]))


_INPUTS = "Tensor features, Tensor rules, Tensor weight, Tensor? bias, bool mirrored"
_forward = define_operator(f"sparse_conv({_INPUTS}) -> Tensor", _fake, save_inputs(4), _differentiate)
_backward = define_operator(
    f"_sparse_conv_backward(Tensor grad_output, {_INPUTS}, bool needs_features, bool needs_weight, "
    "bool needs_bias) -> (Tensor, Tensor, Tensor)",
    _fake_backward,
    backward=refuse_second_order,
)
