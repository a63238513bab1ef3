from collections.abc import Sequence
from typing import Any

from torch import Tensor

from driveops._gradients import (
    Gradients,
    checked_mask,
    export_to_grad,
    fake_gradient,
    only_needed,
    refuse_double_backward,
)
from driveops._operator import define_operator
from driveops._torch_internals import allows_tf32

# The core's numbers for a weight `[O, K, C]`, and for contiguous ones with the kernel's axes in place of K.
_FLAT = 0
WEIGHT_LAYOUTS = {"OKC": 1, "KCO": 2}


def sparse_conv(features: Tensor, rules: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Sparse convolution from a rulebook, as in SECOND, CenterPoint, PV-RCNN and BEVFusion.

    `out[m]` is `bias` plus `weight[:, k] @ features[rules[k, m]]` for each kernel offset k. The layers of
    `driveops.sparse` build the rules and run this kernel. Every pass is a gather, so results and gradients
    are deterministic on every device.

    On the CPU, half features are widened into a float32 copy. But AMD processors with AVX512-BF16 (Zen 4 and
    later) multiply bfloat16 `features` and `weight` as they are, up to twice as fast. Products stay exact and
    sums float32, except that subnormal numbers count as 0.

    CUDA runs an implicit GEMM. It uses tensor cores if `features` and `weight` have the same half type:
    float16 from compute capability 7.5, bfloat16 from 8.0. float32 uses them as TF32, from 8.0, only if
    torch's setting for `matmul` allows it. An exported program keeps the setting that it was exported with.
    On CUDA a weight that is not finite may also reach outputs that do not have its offset, as in a dense
    convolution.

    Args:
        features: `[N, C]`, floating point, like `weight` and `bias`.
        rules: `[K, M]`, int32 or int64, from `submanifold_rules`, `strided_rules` or `inverse_rules`: the
            input row that each output reads at each kernel offset. A negative entry adds nothing. For the
            gradient of `features`, no offset may name a row twice.
        weight: `[O, K, C]`, with any strides.
        bias: `[O]`.

    Returns:
        `[M, O]`, with the dtype of `features`. Differentiable once, in `features`, `weight` and `bias`.

    Raises:
        ValueError: for an entry from N on. On CUDA its output row is NaN instead, as are some rows of the
            gradient of `features`, and its offset in that of `weight`. A row that is named twice likewise
            raises or gives NaN in the backward pass.

    Example:
        >>> import torch
        >>> features, weight = torch.tensor([[1.0], [2], [3]]), torch.tensor([[[10.0], [100]]])
        >>> sparse_conv(features, torch.tensor([[-1, 2], [1, 0]]), weight).tolist()
        [[200.0], [130.0]]
    """
    options = False, None, allows_tf32(), _FLAT, None, None, False
    output: Tensor = sparse_conv_op(features, rules, weight, bias, *options)
    return output


@export_to_grad
def sparse_conv_backward(
    grad_output: Tensor,
    features: Tensor,
    rules: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    output_mask: Sequence[bool] = (True, True, True),
) -> Gradients:
    """The gradients of `sparse_conv`, from `grad_output` `[M, O]`.

    `driveops.sparse.Rulebook.conv_backward` does the same for a layer's weight, and reuses more.

    Returns:
        The gradients of `features`, `weight` and `bias`, each shaped like its input, or None if that is None.
    """
    return sparse_conv_gradients(
        grad_output, (features, rules, weight, bias), output_mask, False, None, _FLAT
    )


def sparse_conv_gradients(
    grad_output: Tensor,
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None],
    output_mask: Sequence[bool],
    mirrored: bool,
    grouped_rules: Tensor | None,
    weight_layout: int,
) -> Gradients:
    needs_features, needs_weight, needs_bias = checked_mask("sparse_conv_backward", output_mask, 3)
    needs = needs_features, needs_weight, needs_bias and inputs[3] is not None
    options = grouped_rules, allows_tf32(), weight_layout
    return only_needed(_backward_op(grad_output, *inputs, mirrored, *needs, *options), needs)


def _fake(
    features: Tensor,
    rules: Tensor,
    weight: Tensor,
    bias: Any,
    mirrored: bool,
    grouped_rules: Any = None,
    tf32: bool = False,
    weight_layout: int = _FLAT,
    scale: Any = None,
    residual: Any = None,
    relu: bool = False,
) -> Tensor:
    return features.new_empty(
        rules.shape[1], weight.shape[-1 if weight_layout == WEIGHT_LAYOUTS["KCO"] else 0]
    )


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4], inputs[5])
    ctx.options = inputs[4], *inputs[6:8]
    scale, residual, relu = inputs[8:]
    ctx.has_epilogue = relu or scale is not None or residual is not None


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    if ctx.has_epilogue:
        raise NotImplementedError("sparse_conv: a fused convolution has no gradient. Leave out its epilogue")
    needs = ctx.needs_input_grad  # the dispatcher leaves out last arguments that have their defaults
    features, rules, weight, bias, grouped_rules = ctx.saved_tensors
    mirrored, tf32, layout = ctx.options
    grad_features, grad_weight, grad_bias = _backward_op(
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
        grad_features if needs[0] else None,
        None,
        grad_weight if needs[2] else None,
        grad_bias if needs[3] else None,
    ) + (None,) * (len(needs) - 4)


def _fake_backward(
    grad_output: Tensor, features: Tensor, rules: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> tuple[Tensor, ...]:
    tensors = features, weight, features.new_empty(0) if bias is None else bias
    return tuple(map(fake_gradient, tensors, options[1:4]))


# `mirrored` promises that `rules.flip(0)` are the inverse rules, so the backward pass need not build them.
_INPUTS = "Tensor features, Tensor rules, Tensor weight, Tensor? bias, bool mirrored"
_OPTIONS = "Tensor? grouped_rules=None, bool tf32=False, int weight_layout=0"
# For inference: relu(sums * scale + bias + residual).
_EPILOGUE = "Tensor? scale=None, Tensor? residual=None, bool relu=False"
sparse_conv_op = define_operator(
    f"sparse_conv({_INPUTS}, {_OPTIONS}, {_EPILOGUE}) -> Tensor", _fake, _setup_context, _backward
)
_backward_op = define_operator(
    f"_sparse_conv_backward(Tensor grad_output, {_INPUTS}, bool needs_features, bool needs_weight, "
    f"bool needs_bias, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
