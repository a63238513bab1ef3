"""Serves the devices that have no kernels of their own, by copying their tensors to the CPU and back.

NVIDIA's GPUs never come here, since a copy would hide a broken installation.
"""

import inspect
import warnings
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from driveops._trees import leaves, map_leaves

_Function = TypeVar("_Function", bound=Callable[..., Any])

IS_ROCM = torch.version.hip is not None  # whose GPUs have the device type and the dispatch key of CUDA
DISPATCH_KEYS = ("MPS", "XPU", "PrivateUse1")  # the last is that of any backend outside torch


def other_accelerator() -> torch.device | None:
    """The device that this torch was built for, unless that is NVIDIA's. The machine may not have one."""
    device = torch.accelerator.current_accelerator()
    return device if device is not None and (IS_ROCM or device.type != "cuda") else None


def register_cpu_fallback(library: torch.library.Library, name: str, overload: Any) -> None:
    """It lies below autograd, so a backward operator makes its own round trip.

    No argument is copied back: the one operator that writes into any is for CUDA alone, and raises here.
    """

    def kernel(*arguments: Any) -> Any:
        require_one_device(name, arguments)
        device = _tensors(arguments)[0].device
        _warn_once()
        # Both copies keep the order of the axes in memory, by which a kernel lays out its results.
        results = overload(*map_leaves(Tensor, lambda tensor: tensor.detach().cpu(), arguments))
        return map_leaves(Tensor, lambda tensor: tensor.to(device), results)

    for key in DISPATCH_KEYS:
        library.impl(name, kernel, key)
    if IS_ROCM:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the compiled kernel is overridden
            library.impl(name, kernel, "CUDA", allow_override=True)


def has_float64(device: torch.device) -> bool:
    """Whether that is sure. Apple's GPUs lack it, as do many of Intel's."""
    return device.type in ("cpu", "cuda", "meta")


def needs_float64(function: _Function) -> _Function:
    """Runs a function of torch's operators on the CPU, if its tensors' device may lack float64.

    Apple's GPUs lack it, as do many of Intel's. Results return to the device, float64 ones as float32, and
    gradients flow through the copies. On a torch for the CPU, CUDA or ROCm, the function is returned as it
    is. A write into an argument would be lost: such a function calls `to_float64_device` instead.

    Example:
        >>> exact_sum = needs_float64(lambda values: values.double().sum().float())
        >>> exact_sum(torch.tensor([1e8, 1, -1e8]))
        tensor(1.)
    """
    accelerator = other_accelerator()
    if accelerator is None or has_float64(accelerator):
        return function

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        tensors = _tensors((arguments, keywords))
        # A tensor of float64 shows that the device has it.
        if any(each.dtype == torch.float64 and not each.is_cpu for each in tensors):
            return function(*arguments, **keywords)
        if (device := _device_to_leave(tensors)) is None:
            return function(*arguments, **keywords)

        def back(result: Tensor) -> Tensor:
            return (result.float() if result.dtype == torch.float64 else result).to(device)

        arguments, keywords = map_leaves(Tensor, lambda tensor: tensor.cpu(), (arguments, keywords))
        return map_leaves(Tensor, back, function(*arguments, **keywords))

    return cast(_Function, call)


def to_float64_device(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors themselves, or copies on the CPU if their device may lack float64.

    It is for the inputs of a function that writes its results into buffers, since `copy_` crosses devices.

    Example:
        >>> (values,) = to_float64_device(torch.tensor([1e8, 1, -1e8]))
        >>> torch.empty(()).copy_(values.double().sum())
        tensor(1.)
    """
    if tensors[0].is_cuda or tensors[0].is_cpu or _device_to_leave(list(tensors)) is None:
        return tensors
    return tuple(tensor.cpu() for tensor in tensors)


def _device_to_leave(tensors: list[Tensor]) -> torch.device | None:
    """Their device, with the warning, if it may lack float64."""
    tensors = [each for each in tensors if each.ndim or not each.is_cpu]  # as in torch, those are numbers
    if not tensors or has_float64(device := tensors[0].device):
        return None
    if any(each.device != device for each in tensors):  # which is the caller's to refuse
        return None
    if not torch.compiler.is_compiling():
        _warn_once()
    return device


def require_one_device(name: str, arguments: tuple[Any, ...]) -> None:
    devices = {str(tensor.device) for tensor in _tensors(arguments)}
    if len(devices) > 1:
        raise ValueError(f"{name}: tensors must be on one device, got {sorted(devices)}")


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


@cache
def _warn_once() -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("driveops", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(
        "driveops has kernels only for the CPU and NVIDIA's GPUs. On this device, each operator copies its "
        "tensors to the CPU, runs there, and copies the results back.",
        stacklevel=level,
    )
