from typing import Any

from torch import Tensor

from driveops._gradients import fake_gradient, refuse_second_order
from driveops._operator import define_operator
from driveops._torch_internals import allows_tf32

# The core's numbers for a weight `[O, K, C]`, and for contiguous ones with the kernel's axes in place of K.
_FLAT = 0
WEIGHT_LAYOUTS = {"OKC": 1, "KCO": 2}


def sparse_conv(features: Tensor, rules: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A convolution on rows: `out[m] = bias + sum(weight[:, k] @ features[rules[k, m]] for each tap k)`.

    The layers of `driveops.sparse` build the rules and call this. Results and gradients are repeatable on
    every device. On CUDA, `features` and `weight` of one half type run on tensor cores, and so does
    float32 if torch's setting for `matmul` allows TF32.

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
    output: Tensor = convolve(features, rules, weight, bias, False, None, allows_tf32(), _FLAT)
    return output


def _fake(
    features: Tensor,
    rules: Tensor,
    weight: Tensor,
    bias: Any,
    mirrored: bool,
    grouped_rules: Any = None,
    tf32: bool = False,
    weight_layout: int = _FLAT,
) -> Tensor:
    return features.new_empty(
        rules.shape[1], weight.shape[-1 if weight_layout == WEIGHT_LAYOUTS["KCO"] else 0]
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4], inputs[5])
    ctx.options = inputs[4], *inputs[6:]


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad  # the dispatcher leaves out last arguments that have their defaults
    features, rules, weight, bias, grouped_rules = ctx.saved_tensors
    mirrored, tf32, layout = ctx.options
    to_features, to_weight, to_bias = convolve_backward(
        grad_output,
        features,
        rules,
        weight,
        bias,
        mirrored,
        needs[0],
        needs[2],
        needs[3],
        grouped_rules,
        tf32,
        layout,
    )
    return (
        to_features if needs[0] else None,
        None,
        to_weight if needs[2] else None,
        to_bias if needs[3] else None,
    ) + (None,) * (len(needs) - 4)


def _fake_backward(
    grad_output: Tensor, features: Tensor, rules: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> tuple[Tensor, ...]:
    tensors = features, weight, features.new_empty(0) if bias is None else bias
    return tuple(map(fake_gradient, tensors, options[1:4]))


# `mirrored` vouches that `rules.flip(0)` are the inverse rules, which spares the backward pass them.
_INPUTS = "Tensor features, Tensor rules, Tensor weight, Tensor? bias, bool mirrored"
_OPTIONS = "Tensor? grouped_rules=None, bool tf32=False, int weight_layout=0"
convolve = define_operator(f"sparse_conv({_INPUTS}, {_OPTIONS}) -> Tensor", _fake, _save, _differentiate)
convolve_backward = define_operator(
    f"_sparse_conv_backward(Tensor grad_output, {_INPUTS}, bool needs_features, bool needs_weight, "
    f"bool needs_bias, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    _fake_backward,
    backward=refuse_second_order,
)
