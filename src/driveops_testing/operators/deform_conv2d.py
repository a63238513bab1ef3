from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.libraries import from_library, from_mmcv, on_contiguous
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Function, Workload, random_features


def _tensors(
    batch: int,
    channels: int,
    outputs: int,
    groups: int,
    offset_groups: int,
    height: int,
    width: int,
    kernel: tuple[int, int],
    output_size: tuple[int, int],
) -> Arguments:
    taps = offset_groups * kernel[0] * kernel[1]
    return {
        "input": torch.randn(batch, channels, height, width, dtype=torch.float64),
        # Eighths, so that many taps lie exactly on a pixel or a border, and rounding moves none across.
        "offset": (torch.randn(batch, 2 * taps, *output_size, dtype=torch.float64) * 12).round() / 8,
        "weight": torch.randn(outputs, channels // groups, *kernel, dtype=torch.float64),
        "bias": torch.randn(outputs, dtype=torch.float64),
        "mask": torch.randn(batch, taps, *output_size, dtype=torch.float64),
    }


def sample_inputs(batch: int, channels: int, outputs: int, height: int, width: int) -> Arguments:
    tensors = _tensors(batch, channels, outputs, 1, 1, height, width, (3, 3), (height, width))
    return {name: tensors[name] for name in ("input", "offset", "weight")} | {"padding": 1}


def modulated_inputs(batch: int, channels: int, outputs: int, height: int, width: int) -> Arguments:
    """`channels` are those in a sixth of the input: the two kinds of group cut it at different places."""
    output_size = (height + 1) // 2, width + 2
    tensors = _tensors(batch, 6 * channels, 2 * outputs, 2, 3, height, width, (3, 2), output_size)
    return tensors | {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}


def inner_rounding(arguments: Arguments, upstream: Tensor) -> dict[str, Tensor]:
    """A half GEMM rounds each im2col sample s, by at most |s| eps / 2 or half of the smallest subnormal.

    The result is linear in the samples, with the weights as factors, and so is the weight's gradient, with
    `upstream`. So the same sums over magnitudes bound their errors, provided that the largest input times the
    largest mask is under 2^15: float16 samples are then stored unscaled.
    """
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
    without_signs: Arguments = {**arguments, **wide, **magnitudes, "bias": None}
    output = driveops.reference.deform_conv2d(**without_signs)
    (to_weight,) = torch.autograd.grad(output, weight, upstream)

    info = torch.finfo(dtype)
    half_step = info.eps / 2 * (1 + info.eps)  # the last rounding also acts on this error
    terms = {
        "output": output + info.smallest_normal * weight.sum(dim=(1, 2, 3)).view(-1, 1, 1),
        "weight": to_weight + info.smallest_normal * upstream.sum(dim=(0, 2, 3)).view(-1, 1, 1, 1),
    }
    return {name: half_step * sums.detach().to(arguments["input"].device) for name, sums in terms.items()}


def extremes(n: int) -> Extremes:
    def grouped(per_offset_group: int, per_group: int) -> Arguments:
        offset = torch.randn(1, 18 * 32 // per_offset_group, n // 2, n)
        return {"offset": offset, "weight": torch.randn(32, per_group, 3, 3)}

    usual = {"input": torch.randn(1, 32, n // 2, n), "padding": 1} | grouped(32, 32)
    changes = equal_and_outlier(usual, "offset")
    for size in 1, 2, 4, 8:
        changes[f"offset groups of {size}"] = grouped(size, 32)
        changes[f"weight groups of {size}"] = grouped(32, size)
        changes[f"both of {size}"] = grouped(size, size)
    return Extremes(usual, changes, ("input", "offset", "weight"))


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """Stage 3 of BEVFormer's ResNet-101: modulated, 3x3."""
    batch_size, num_channels, height, width = (
        (1, 8, 6, 8) if variant == "small" else (batch(variant, 6), channels(variant, 256), 58, 100)
    )
    input = random_features(batch_size, num_channels, height, width)
    offset = 2 * torch.randn(batch_size, 18, height, width)
    weight = torch.randn(num_channels, num_channels, 3, 3) / num_channels
    mask = torch.rand(batch_size, 9, height, width)
    others = offset, weight, torch.randn(num_channels), mask
    return Workload(
        f"{list(input.shape)}, {num_channels} outputs, 3x3, modulated",
        (input, *(tensor.requires_grad_() for tensor in others)),
        _by_keyword(driveops.deform_conv2d),
        _composition,
        operations=input.numel() * 9 * (2 * num_channels + 8),
        backward_reads_inputs=True,
        features=(0, 2, 3),
        takes_half=True,
        libraries={
            "mmcv": from_mmcv("modulated_deform_conv2d", _as_ours),
            "torchvision": from_library("torchvision.ops", "deform_conv2d", _by_keyword),
        },
    )


def _composition(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    height, width = input.shape[2:]
    steps = partial(torch.arange, device=input.device)
    y = offset[:, 0::2] + (steps(9) // 3 - 1).view(9, 1, 1) + steps(height)[:, None]
    x = offset[:, 1::2] + (steps(9) % 3 - 1).view(9, 1, 1) + steps(width)
    grid = torch.stack([x / (width - 1), y / (height - 1)], dim=-1).flatten(2, 3) * 2 - 1
    columns = F.grid_sample(input.float(), grid, align_corners=True) * mask.flatten(2)[:, None]
    products = weight.flatten(1) @ columns.flatten(1, 2).to(weight.dtype) + bias[:, None]
    return products.contiguous().view(len(input), -1, height, width)


def _by_keyword(convolve: Function) -> Function:
    return lambda *tensors: convolve(*tensors[:4], padding=1, mask=tensors[4])


def _as_ours(convolve: Function) -> Function:
    return on_contiguous(
        lambda input, offset, weight, bias, mask: convolve(input, offset, mask, weight, bias, 1, 1)
    )


OP = OpInfo(
    "deform_conv2d",
    sample_inputs,
    sizes={"batch": 2, "channels": 5, "outputs": 7, "height": 4, "width": 6},
    large_sizes={"batch": 1, "channels": 8, "outputs": 8, "height": 60, "width": 50},
    variables=("input", "offset", "weight"),
    coordinates=("offset",),
    atomics=True,
    cuda_work={
        "forward": CudaWork(launches=4, scratch_bytes=18720),
        "backward": CudaWork(launches=10, fills=1, scratch_bytes=43008),
        "deterministic backward": CudaWork(launches=12, fills=1, cub_calls=1, scratch_bytes=64745),
    },
    inner_rounding_func=inner_rounding,
    check_cases=[CheckCase({"channels": 3})],
    extremes_func=extremes,
    tenfold=Copies(axes={0: 0, 1: 0, 4: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-1", "channels-last", *OF_FEATURES, "small"), workload),
)
MODULATED = OP.variant(
    "modulated",
    sample_inputs_func=modulated_inputs,
    sizes={"batch": 2, "channels": 3, "outputs": 2, "height": 5, "width": 2},
    large_sizes={"batch": 3, "channels": 4, "outputs": 9, "height": 16, "width": 14},
    variables=("input", "offset", "weight", "bias", "mask"),
    optional=("bias", "mask"),
    check_cases=[
        CheckCase({"channels": 1, "outputs": 3, "width": 6}),
        # A GPU multiplies in half where the weight is half too.
        CheckCase({"channels": 4, "outputs": 3, "width": 6}, channels_last=True, like_main=("weight",)),
    ],
    cuda_work={
        "forward": CudaWork(launches=4, scratch_bytes=34176),
        "backward": CudaWork(launches=11, fills=1, scratch_bytes=81792),
        "deterministic backward": CudaWork(launches=13, fills=1, cub_calls=1, scratch_bytes=124992),
    },
)
