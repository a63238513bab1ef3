"""Translates "npu" in a function mode, like the one behind `torch.set_default_device`.

Replacing `torch.device` and the factories instead would be faster, but the compiler, TorchScript and the
schemas of custom operators know those objects by identity.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from driveops.interop import torch_private

PARSE_TO = torch_private("_C._nn._parse_to")  # reads the arguments of `Module.to`
_tensor_to = torch_private("_C.TensorBase.to", Tensor.to)
_pop_mode, _push_mode = torch_private("overrides._pop_mode"), torch_private("overrides._push_mode")
# Without all three, the other modes stay where they are, and ours goes on top.
_open_modes = (
    _pop_mode and _push_mode and torch_private("overrides._get_current_function_mode_stack")
) or list


class _DeviceNames(TorchFunctionMode):
    local = "cpu"
    aliases: tuple[str, ...] = ()  # the device types that mean `local`

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _tensor_to:
            if len(args) > 1:
                args = (args[0], translate(args[1]), *args[2:])
        elif func is PARSE_TO:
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


def start_translating() -> None:
    """Goes under the open modes, which will each pop the top one, but above the default device's."""
    if _open_modes is list:
        NAMES.__enter__()  # type: ignore[no-untyped-call]
        return
    modes = _pop_modes()
    default = torch_private("_GLOBAL_DEVICE_CONTEXT.device_context")
    modes.insert(int(default in modes), NAMES)
    for mode in modes:
        _push_mode(mode)


def stop_translating() -> None:
    if _open_modes is list:
        NAMES.__exit__(None, None, None)  # type: ignore[no-untyped-call]
    for mode in _pop_modes():
        if mode is not NAMES:
            _push_mode(mode)


def with_translation(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if NAMES in _open_modes():
            return function(*args, **kwargs)
        start_translating()
        try:
            return function(*args, **kwargs)
        finally:
            stop_translating()

    return call


def _pop_modes() -> list[Any]:
    return [_pop_mode() for _ in _open_modes()][::-1]
