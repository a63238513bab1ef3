from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops._gradients import (
    Gradients,
    check_tensors,
    checked_mask,
    export_to_grad,
    fake_feature_map,
    fake_gradient,
    is_channels_last,
    only_needed,
    refuse_double_backward,
)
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
    """Deformable convolution (DCN), or with a `mask` the modulated one (DCNv2), as in FCOS3D.

    It is `conv2d`, but each kernel position is moved by its offset and is a bilinear sample, with zeros
    around the map. The arguments are torchvision's. The groups G of the weight and the groups K that share
    offsets follow from the shapes.

    A sample at NaN, or a whole pixel or more past the outermost centres, adds nothing and gets zero
    gradients. So one at exactly -1 has no gradient for its offset, as in mmcv.

    It is im2col and a GEMM, with only tiles of the column matrix in memory. A channels-first input is copied
    to channels last, and so is its gradient. On the CPU, with up to 8 channels in an offset group, both are
    copied to channels first instead, whatever their layout. On CUDA the gradient of `input` uses atomics,
    unless `torch.use_deterministic_algorithms(True)` is set. All else is as repeatable as cuBLAS is.

    **Half precision on CUDA.** An `input` and a `weight` of the same half type are multiplied on tensor
    cores, with float32 sums. Each sample, times its mask, is rounded to that type once:

    - Before their own rounding, the result and the gradient of `weight` are off by at most 2^-11 (float16)
      or 2^-8 (bfloat16) of the sum of their terms' magnitudes. The other gradients lose nothing.
    - A float16 sample below 2^-14 is rounded to a multiple of 2^-24.
    - No sample overflows. If the largest input times the largest mask may pass 65504, all are scaled down by
      a power of two, which raises those two figures by that factor.

    In these cases products are float32, and follow torch's TF32 setting for `matmul`:

    - `weight` has another type, as a float32 parameter has. The modules of `driveops.nn` cast theirs under
      autocast. To this function, pass `weight.to(input.dtype)` for tensor cores.
    - bfloat16 on a GPU before sm_80.
    - float16 while `torch.backends.cuda.matmul.allow_fp16_accumulation` is set.

    **bfloat16 on the CPU.** AMD processors with AVX512-BF16 (Zen 4 and later) multiply a bfloat16 `input` and
    `weight` in that type too, with the same bound, and count subnormal numbers as 0. That takes at least 32
    pixels in the result, and an even number from 32 on of both channels and outputs in each group G. In all
    other cases, as with a float32 `weight`, no sample is rounded.

    Args:
        input: `[N, C, H, W]`, floating point, like the other tensors. H and W are at most 2^24, as are the
            kernel size, stride, padding and dilation.
        offset: `[N, K * kh * kw * 2, Ho, Wo]`: **y and then x** of each kernel position, in pixels.
            K divides C.
        weight: `[O, C / G, kh, kw]`. G divides O.
        bias: `[O]`.
        stride: `(y, x)`, or one number for both.
        padding: likewise.
        dilation: likewise.
        mask: `[N, K * kh * kw, Ho, Wo]`: a factor for each sample, used as given.

    Returns:
        `[N, O, Ho, Wo]`, contiguous, with the dtype of `input`. Differentiable once, in all five tensors.

    Example:
        >>> row = torch.tensor([1.0, 2, 4]).view(1, 1, 1, 3)
        >>> half_a_pixel_right = torch.tensor([0, 0.5]).view(1, 2, 1, 1).expand(1, 2, 1, 3)
        >>> deform_conv2d(row, half_a_pixel_right, torch.full((1, 1, 1, 1), 10.0)).flatten().tolist()
        [15.0, 30.0, 20.0]
    """
    settings = repeated(stride, 2), repeated(padding, 2), repeated(dilation, 2)
    output: Tensor = _op(input, offset, weight, bias, mask, *settings)
    return output


@export_to_grad
def deform_conv2d_backward(
    grad_output: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    mask: Tensor | None = None,
    *,
    output_mask: Sequence[bool] = (True, True, True, True, True),
) -> Gradients:
    """The gradients of `deform_conv2d`, from `grad_output` `[N, O, Ho, Wo]`.

    Returns:
        The gradients of `input`, `offset`, `weight`, `bias` and `mask`, each shaped like its input, or None
        if that is None. The first is channels last if `input` is.
    """
    check_tensors("deform_conv2d_backward", input=input)
    *needs, needs_bias, needs_mask = checked_mask("deform_conv2d_backward", output_mask, 5)
    needs += needs_bias and bias is not None, needs_mask and mask is not None
    settings = repeated(stride, 2), repeated(padding, 2), repeated(dilation, 2)
    options = *needs, is_channels_last(input), torch.are_deterministic_algorithms_enabled()
    return only_needed(
        _backward_op(grad_output, input, offset, weight, bias, mask, *settings, *options), needs
    )


def _fake(input: Tensor, offset: Tensor, weight: Tensor, *others: Any) -> Tensor:
    return input.new_empty(input.shape[0], weight.shape[0], *offset.shape[2:])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.settings = inputs[5:]
    ctx.channels_last = is_channels_last(inputs[0])


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    needs = ctx.needs_input_grad[:5]
    options = *needs, ctx.channels_last, torch.are_deterministic_algorithms_enabled()
    gradients = _backward_op(grad_output, *ctx.saved_tensors, *ctx.settings, *options)
    return *only_needed(gradients, needs), None, None, None


def _fake_backward(grad_output: Tensor, input: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *others, _, _, _ = arguments[:7]
    needs_input, *needs, channels_last, _ = arguments[7:]
    grad_input = fake_feature_map(input, input.shape, channels_last) if needs_input else input.new_empty(0)
    return grad_input, *(
        input.new_empty(0) if tensor is None else fake_gradient(tensor, needed)
        for tensor, needed in zip(others, needs, strict=True)
    )


_INPUTS = (
    "Tensor input, Tensor offset, Tensor weight, Tensor? bias, Tensor? mask, "
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation"
)
_op = define_operator(f"deform_conv2d({_INPUTS}) -> Tensor", _fake, _setup_context, _backward)
_backward_op = define_operator(
    f"_deform_conv2d_backward(Tensor grad_output, {_INPUTS}, bool needs_input, bool needs_offset, "
    "bool needs_weight, bool needs_bias, bool needs_mask, bool channels_last, bool deterministic)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
