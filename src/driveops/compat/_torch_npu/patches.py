"""Makes "npu" a name of the best local device, throughout torch.

Device names are translated by a function mode, like the one behind `torch.set_default_device`. Replacing
`torch.device` and the factories instead would be faster, but the compiler, TorchScript and the schemas of
custom operators know those objects by identity.
"""

import contextlib
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode, _push_mode

# These import torch_npu in a `try` block, whatever the program was written for.
_PROBING_MODULES = ("mmcv.utils.device_type", "mmengine.device.utils")
_LOAD_PRIORITY = 7  # before torch's own tags, which start at 10
_parse_to = torch._C._nn._parse_to  # reads the arguments of `Module.to`
_tensor_to = torch._C.TensorBase.to

changes = contextlib.ExitStack()  # closing it leaves torch as it was


class _DeviceNames(TorchFunctionMode):
    local = "cpu"
    aliases: tuple[str, ...] = ()  # the device types that mean `local`

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _tensor_to:
            if len(args) > 1:
                args = (args[0], translate(args[1]), *args[2:])
        elif func is _parse_to:
            if args:
                args = (translate(args[0]), *args[1:])
        elif func is Tensor.unflatten:  # whose Python the compiler of torch 2.10 cannot trace from a mode
            func = torch.unflatten
        elif func is torch.device:
            return _device(*args, **(kwargs or {}))
        if not kwargs:
            return func(*args)
        if "device" in kwargs:
            kwargs = {**kwargs, "device": translate(kwargs["device"])}
        return func(*args, **kwargs)


NAMES = _DeviceNames()


def translate(device: Any) -> Any:
    """The local device for one of its aliases, or for a bare index. Anything else is returned as it is."""
    if isinstance(device, str):
        kind, colon, index = device.partition(":")
        if kind in NAMES.aliases and (index.isdigit() or not colon):
            return "cpu" if NAMES.local == "cpu" else NAMES.local + colon + index
    elif isinstance(device, torch.device):
        if device.type in NAMES.aliases:
            return "cpu"  # made before "cuda" became an alias
    elif type(device) is int and device >= 0 and NAMES.local == "cpu":
        return "cpu"
    return device


def _device(type: Any = None, index: int | None = None, *, device: Any = None) -> torch.device:
    name = device if type is None else type
    if index is None:
        return torch.device(translate(name))
    # A CPU tensor's device has no index, and would not equal one that has.
    return torch.device(translate(f"{name}:{index}")) if name in NAMES.aliases else torch.device(name, index)


def _local_device(device: Any) -> Any:
    return NAMES.local if device is None else translate(device)


def _move_tensor(self: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
    moved: Tensor = self.to(_local_device(device), non_blocking=non_blocking, **options)
    return moved


def _move_module(self: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    return self.to(_local_device(device))


def _backend(name: Any) -> Any:
    """Also takes torch's lists, such as "cpu:gloo,npu:hccl"."""
    foreign = ("hccl", "nccl") if "cuda" in NAMES.aliases else ("hccl",)
    if not isinstance(name, str) or not any(backend in name.lower() for backend in foreign):
        return name
    return "gloo" if NAMES.local == "cpu" else name.lower().replace("hccl", "nccl").replace("npu", "cuda")


def _restore_storage(storage: Any, location: str) -> Any:
    local = translate(location)
    return None if local == location else torch.serialization.default_restore_location(storage, local)


def replace(owner: Any, name: str, value: Any) -> None:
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

    replace(owner, name, converted)


def _start_translating() -> None:
    """Goes under the open modes, which will each pop the top one, but above the default device's."""
    modes = _pop_modes()
    default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    modes.insert(int(default in modes), NAMES)
    for mode in modes:
        _push_mode(mode)


def _stop_translating() -> None:
    for mode in _pop_modes():
        if mode is not NAMES:
            _push_mode(mode)


def _with_translation(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if NAMES in _get_current_function_mode_stack():
            return function(*args, **kwargs)
        _start_translating()
        try:
            return function(*args, **kwargs)
        finally:
            _stop_translating()

    return call


def _pop_modes() -> list[Any]:
    return [_pop_mode() for _ in _get_current_function_mode_stack()][::-1]


def enable(torch_npu: ModuleType) -> None:
    if _importing_module() in _PROBING_MODULES:
        raise ModuleNotFoundError("No module named 'torch_npu'", name="torch_npu")
    if "npu" not in vars(torch):
        replace(torch, "npu", torch_npu.npu)
    if NAMES.aliases:
        return
    # Where NVML can count the devices, this leaves CUDA usable in forked processes.
    replace(NAMES, "local", "cuda" if torch.cuda.device_count() else "cpu")
    replace(NAMES, "aliases", ("npu",))
    replace(Tensor, "npu", _move_tensor)
    replace(Tensor, "is_npu", False)
    replace(torch.nn.Module, "npu", _move_module)

    # A mode belongs to one thread, and is off inside a call that it intercepted, such as `backward`.
    _start_translating()
    changes.callback(_stop_translating)
    for owner, name in (threading.Thread, "_bootstrap_inner"), (torch.autograd, "_engine_run_backward"):
        replace(owner, name, _with_translation(getattr(owner, name)))

    entry = _LOAD_PRIORITY, lambda _storage: None, _restore_storage
    torch.serialization.register_package(*entry)
    changes.callback(torch.serialization._package_registry.remove, entry)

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


def _importing_module() -> str:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module: str = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in ("driveops", "importlib", "_frozen_importlib"):
            return module
    return ""


def import_torch_npu(_mx_driving: ModuleType) -> None:
    """As the real mx_driving does. `sys.modules["torch_npu"] = None` declines it."""
    if "torch_npu" not in sys.modules:
        importlib.import_module("torch_npu")


def transfer_cuda(_module: ModuleType | None = None) -> None:
    """Makes CUDA's names mean "npu" too, which they already do on a GPU."""
    if NAMES.local != "cpu" or NAMES.aliases != ("npu",):
        return
    replace(NAMES, "aliases", ("npu", "cuda"))
    replace(Tensor, "cuda", _move_tensor)
    replace(torch.nn.Module, "cuda", _move_module)
    stand_in = importlib.import_module("driveops.compat._torch_npu.device")
    for name in "current_device", "set_device", "synchronize":
        replace(torch.cuda, name, getattr(stand_in, name))
