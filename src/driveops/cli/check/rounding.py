"""Bounds on what a kernel adds to a result by rounding to half before its last step."""

from typing import Any

import torch
from torch import Tensor

from driveops import reference

# Tests add the CPU where they hand its tensors to those kernels.
DEVICES_WITH_CUDA_KERNELS = {"cuda"}


def inner_rounding(
    operator: str, arguments: dict[str, Any], upstream: Tensor, device: torch.device
) -> dict[str, Tensor]:
    """For each element of the "output", or of an argument's gradient. Results that are left out have none.

    Only `deform_conv2d` on CUDA does so. It rounds each sample s, by at most |s| eps / 2 or half of the least
    subnormal number. The result is linear in the samples, with the weights as factors, and so is the weight's
    gradient, with `upstream`. So the same sums over magnitudes bound their errors, provided that the largest
    input times the largest mask is under 2^15: float16 samples are then stored unscaled.
    """
    if operator != "deform_conv2d" or device.type not in DEVICES_WITH_CUDA_KERNELS:
        return {}
    dtype = arguments["input"].dtype
    if dtype not in (torch.float16, torch.bfloat16) or arguments["weight"].dtype != dtype:
        return {}
    wide = {
        name: value.detach().cpu().double() for name, value in arguments.items() if torch.is_tensor(value)
    }
    magnitudes: dict[str, Tensor] = {
        name: wide[name].abs() for name in ("input", "weight", "mask") if name in wide
    }
    weight, upstream = magnitudes["weight"].requires_grad_(), upstream.cpu().double().abs()
    without_signs: dict[str, Any] = {**arguments, **wide, **magnitudes, "bias": None}
    output = reference.deform_conv2d(**without_signs)
    (to_weight,) = torch.autograd.grad(output, weight, upstream)

    info = torch.finfo(dtype)
    half_step = info.eps / 2 * (1 + info.eps)  # the last rounding also acts on this error
    terms = {
        "output": output + info.smallest_normal * weight.sum(dim=(1, 2, 3)).view(-1, 1, 1),
        "weight": to_weight + info.smallest_normal * upstream.sum(dim=(0, 2, 3)).view(-1, 1, 1, 1),
    }
    return {name: half_step * sums.detach().to(arguments["input"].device) for name, sums in terms.items()}
