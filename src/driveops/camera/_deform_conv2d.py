from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops._gradients import fake_gradient, fake_map, is_channels_last, only_needed, refuse_second_order
from driveops._operator import define_operator


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """Deformable convolution; with a `mask`, the modulated one. The arguments are those of torchvision's.

    It is `conv2d`, but each tap is moved by its offset and is a bilinear sample, with zeros around the map.
    A tap that is NaN, or a whole pixel or more past the outermost centres, adds nothing and gets zero
    gradients. The groups G of the weight and the groups K that share offsets follow from the shapes.
    Results do not depend on the number of threads. On CUDA the gradient of `input` is repeatable under
    `torch.use_deterministic_algorithms(True)`, and float32 products follow torch's TF32 setting for `matmul`.

    If `input` and `weight` are both float16 or both bfloat16, CUDA rounds each tap's sample to that type, and
    sums the products in float32. So each term of the result and of the gradient of `weight` may be off by
    2^-11 of itself in float16, or 2^-8 in bfloat16. A float32 `weight` avoids that rounding.

    Args:
        input: `[N, C, H, W]`, floating point, like the other tensors.
        offset: `[N, K * kh * kw * 2, Ho, Wo]`: **y and then x** of each tap, in pixels. K divides C.
        weight: `[O, C / G, kh, kw]`. G divides O.
        bias: `[O]`.
        stride: `(y, x)`, or one number for both.
        padding: likewise.
        dilation: likewise.
        mask: `[N, K * kh * kw, Ho, Wo]`: a factor for each tap, used as given.

    Returns:
        `[N, O, Ho, Wo]`, contiguous, with the dtype of `input`. Differentiable once, in all five tensors.

    Example:
        >>> row = torch.tensor([1.0, 2, 4]).view(1, 1, 1, 3)
        >>> half_a_pixel_right = torch.tensor([0, 0.5]).view(1, 2, 1, 1).expand(1, 2, 1, 3)
        >>> deform_conv2d(row, half_a_pixel_right, torch.full((1, 1, 1, 1), 10.0)).flatten().tolist()
        [15.0, 30.0, 20.0]
    """
    settings = repeated(stride, 2), repeated(padding, 2), repeated(dilation, 2)
    output: Tensor = _forward(input, offset, weight, bias, mask, *settings)
    return output


def _fake(input: Tensor, offset: Tensor, weight: Tensor, *others: Any) -> Tensor:
    return input.new_empty(input.shape[0], weight.shape[0], *offset.shape[2:])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.settings = inputs[5:]
    ctx.channels_last = is_channels_last(inputs[0])


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad[:5]
    options = *needs, ctx.channels_last, torch.are_deterministic_algorithms_enabled()
    gradients = _backward(grad_output, *ctx.saved_tensors, *ctx.settings, *options)
    return *only_needed(gradients, needs), None, None, None


def _fake_backward(grad_output: Tensor, input: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *others, _, _, _ = arguments[:7]
    needs_input, *needs, channels_last, _ = arguments[7:]
    to_input = fake_map(input, input.shape, channels_last) if needs_input else input.new_empty(0)
    return to_input, *(
        input.new_empty(0) if tensor is None else fake_gradient(tensor, needed)
        for tensor, needed in zip(others, needs, strict=True)
    )


_INPUTS = (
    "Tensor input, Tensor offset, Tensor weight, Tensor? bias, Tensor? mask, "
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation"
)
_forward = define_operator(f"deform_conv2d({_INPUTS}) -> Tensor", _fake, _save, _differentiate)
_backward = define_operator(
    f"_deform_conv2d_backward(Tensor grad_output, {_INPUTS}, bool needs_input, bool needs_offset, "
    "bool needs_weight, bool needs_bias, bool needs_mask, bool channels_last, bool deterministic)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _fake_backward,
    backward=refuse_second_order,
)
