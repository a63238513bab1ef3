"""mx_driving's simulated quantization. As in the original, nothing here has a gradient.

Negative inputs survive `is_unsigned`, as in the original. An `amax` of 0 gives 0, and 32 bits do not
overflow.
"""

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, integer, require_shape, widened


@torch.no_grad()
def _quantized(
    name: str, inputs: Tensor, amax: Tensor, num_bits: Number, is_unsigned: bool, narrow_range: bool
) -> Tensor:
    magnitude_bits = integer(num_bits) - (0 if is_unsigned else 1)
    if not 1 <= magnitude_bits <= 32:
        min_bits = 1 if is_unsigned else 2
        raise ValueError(f"{name}: num_bits must be from {min_bits} to {min_bits + 31}, got {num_bits}")
    highest = 2.0**magnitude_bits - 1
    values = widened(name, "inputs", inputs)
    amax = amax.to(values)
    scale = torch.full_like(amax, highest) / amax  # `highest / amax` would round a reciprocal first
    levels = (values * scale).round_().clamp_(-highest if narrow_range else -highest - 1, highest)
    return levels.div_(scale).masked_fill_(scale.isinf(), 0).to(inputs.dtype)


def npu_fake_tensor_quant(
    inputs: Tensor, amax: Tensor, num_bits: Number = 8, is_unsigned: bool = False, narrow_range: bool = True
) -> Tensor:
    """Rounds to evenly spaced levels, the highest of which is `amax`. Halves go to the even level."""
    name = "npu_fake_tensor_quant"
    if amax.numel() != 1:
        raise ValueError(f"{name}: amax must be one number, got {list(amax.shape)}")
    return _quantized(name, inputs, amax.reshape(()), num_bits, is_unsigned, narrow_range)


@torch.no_grad()
def npu_fake_tensor_quant_inplace(
    inputs: Tensor, amax: Tensor, num_bits: Number = 8, is_unsigned: bool = False, narrow_range: bool = True
) -> Tensor:
    """`npu_fake_tensor_quant`, written into `inputs`."""
    return inputs.copy_(npu_fake_tensor_quant(inputs, amax, num_bits, is_unsigned, narrow_range))


def npu_fake_tensor_quant_with_axis(
    inputs: Tensor,
    amax: Tensor,
    axis: Number,
    num_bits: Number = 8,
    is_unsigned: bool = False,
    narrow_range: bool = True,
) -> Tensor:
    """`npu_fake_tensor_quant`, with an `amax` for each slice along `axis`."""
    name, axis = "npu_fake_tensor_quant_with_axis", integer(axis)
    if not -inputs.ndim <= axis < inputs.ndim:
        raise ValueError(f"{name}: axis must be one of the {inputs.ndim} axes of inputs, got {axis}")
    require_shape(name, "amax", amax, inputs.shape[axis])
    amax = amax.reshape(len(amax), *[1] * (inputs.ndim - 1 - axis % inputs.ndim))
    return _quantized(name, inputs, amax, num_bits, is_unsigned, narrow_range)
