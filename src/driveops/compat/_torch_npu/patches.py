"""Makes "npu" a name of the best local device throughout torch, when `torch_npu` is imported."""

import contextlib
import functools
import importlib
import inspect
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from driveops.compat._torch_npu import device as stand_in
from driveops.compat._torch_npu.device_names import (
    NAMES,
    PARSE_TO,
    start_translating,
    stop_translating,
    translate,
    with_translation,
)
from driveops.interop import torch_private

_LOAD_PRIORITY = 7  # before torch's own tags, which start at 10

changes = contextlib.ExitStack()  # closing it leaves torch as it was


def _local_device(device: Any) -> Any:
    return NAMES.local if device is None else translate(device)


def _move_tensor(self: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
    moved: Tensor = self.to(_local_device(device), non_blocking=non_blocking, **options)
    return moved


def _move_module(self: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    return self.to(_local_device(device))


def _with_local_device(move: Callable[..., Any]) -> Callable[..., Any]:
    def to(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        options = {key: translate(value) for key, value in kwargs.items()}
        return move(self, *map(translate, args), **options)

    return to


def _backend(name: Any) -> Any:
    """Also takes torch's lists, such as "cpu:gloo,npu:hccl"."""
    foreign = ("hccl", "nccl") if "cuda" in NAMES.aliases else ("hccl",)
    if not isinstance(name, str) or not any(backend in name.lower() for backend in foreign):
        return name
    return "gloo" if NAMES.local == "cpu" else name.lower().replace("hccl", "nccl").replace("npu", "cuda")


def _restore_storage(storage: Any, location: str) -> Any:
    local = translate(location)
    return None if local == location else torch.serialization.default_restore_location(storage, local)


def _replace(owner: Any, name: str, value: Any) -> None:
    if name in vars(owner):
        changes.callback(setattr, owner, name, vars(owner)[name])
    else:
        changes.callback(delattr, owner, name)
    setattr(owner, name, value)


def _convert_arguments(owner: Any, name: str, **converters: Callable[[Any], Any]) -> None:
    """For the functions that take a name without telling a function mode."""
    original = getattr(owner, name)
    parameters = list(inspect.signature(original).parameters)

    @functools.wraps(original)
    def converted(*args: Any, **kwargs: Any) -> Any:
        positional = list(args)
        for parameter, convert in converters.items():
            position = parameters.index(parameter)
            if parameter in kwargs:
                kwargs[parameter] = convert(kwargs[parameter])
            elif position < len(args):
                positional[position] = convert(args[position])
        return original(*positional, **kwargs)

    _replace(owner, name, converted)


def enable(torch_npu: ModuleType) -> None:
    if "npu" not in vars(torch):
        _replace(torch, "npu", torch_npu.npu)
    if NAMES.aliases:
        return
    # Where NVML can count the devices, this leaves CUDA usable in forked processes.
    _replace(NAMES, "local", "cuda" if torch.cuda.device_count() else "cpu")
    _replace(NAMES, "aliases", ("npu",))
    _replace(Tensor, "npu", _move_tensor)
    _replace(Tensor, "is_npu", False)
    _replace(torch.nn.Module, "npu", _move_module)

    # A mode belongs to one thread, and is off inside a call that it intercepted, such as `backward`.
    start_translating()
    changes.callback(stop_translating)
    for owner, name in (threading.Thread, "_bootstrap_inner"), (torch.autograd, "_engine_run_backward"):
        if hasattr(owner, name):
            _replace(owner, name, with_translation(getattr(owner, name)))
    if PARSE_TO is None:
        _replace(torch.nn.Module, "to", _with_local_device(torch.nn.Module.to))

    entry = _LOAD_PRIORITY, lambda _storage: None, _restore_storage
    torch.serialization.register_package(*entry)
    changes.callback(torch_private("serialization._package_registry", [entry]).remove, entry)

    _convert_arguments(torch.autocast, "__init__", device_type=translate)
    _convert_arguments(torch.amp.GradScaler, "__init__", device=translate)
    _convert_arguments(torch.amp, "custom_fwd", device_type=translate)
    _convert_arguments(torch.amp, "custom_bwd", device_type=translate)
    if torch.distributed.is_available():
        _convert_arguments(torch.distributed, "init_process_group", backend=_backend, device_id=_gpu_only)
        _convert_arguments(torch.distributed, "new_group", backend=_backend)
        parallel = torch.nn.parallel.DistributedDataParallel
        _convert_arguments(parallel, "__init__", device_ids=_gpu_only, output_device=_gpu_only)


def _gpu_only(devices: Any) -> Any:
    if NAMES.local == "cpu":
        return None
    return list(map(translate, devices)) if isinstance(devices, list | tuple) else translate(devices)


def import_torch_npu(_mx_driving: ModuleType | None = None) -> None:
    """`sys.modules["torch_npu"] = None` declines it, as does a probe."""
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("torch_npu")


def transfer_cuda(_module: ModuleType | None = None) -> None:
    """On a GPU, CUDA's names already mean the same device as "npu"."""
    if NAMES.local != "cpu" or NAMES.aliases != ("npu",):
        return
    _replace(NAMES, "aliases", ("npu", "cuda"))
    _replace(Tensor, "cuda", _move_tensor)
    _replace(torch.nn.Module, "cuda", _move_module)
    for name in "current_device", "set_device", "synchronize":
        _replace(torch.cuda, name, getattr(stand_in, name))
