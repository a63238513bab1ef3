"""`torch_npu.npu`, which is also `torch.npu`: `torch.cuda` on a GPU, and its harmless likeness on the CPU."""

import contextlib
import functools
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from driveops.compat._torch_npu.device_names import NAMES, translate


def is_available() -> bool:
    """Libraries answer True with Ascend's own operators and formats, which are not here."""
    return False


def _cuda_or(name: str, on_cpu: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if NAMES.local == "cpu":
            return on_cpu(*args, **kwargs)
        options = {key: translate(value) for key, value in kwargs.items()}
        return getattr(torch.cuda, name)(*map(translate, args), **options)

    call.__name__ = call.__qualname__ = name
    return call


def _constant(value: Any) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: value


class _HostEvent:
    """The CPU has finished its work whenever Python runs, so an event is a reading of the clock."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self._seconds = float("nan")

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "_HostEvent") -> float:
        return 1000 * (end_event._seconds - self._seconds)

    query = _constant(True)
    synchronize = wait = _constant(None)


class _HostStream:
    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def record_event(self, event: _HostEvent | None = None) -> _HostEvent:
        event = event or _HostEvent()
        event.record()
        return event

    query = _constant(True)
    synchronize = wait_event = wait_stream = _constant(None)


Event = _cuda_or("Event", _HostEvent)
Stream = _cuda_or("Stream", _HostStream)
current_stream = _cuda_or("current_stream", _HostStream)
default_stream = _cuda_or("default_stream", _HostStream)
stream = _cuda_or("stream", _constant(contextlib.nullcontext()))
synchronize = _cuda_or("synchronize", _constant(None))

current_device = _cuda_or("current_device", _constant(0))
device = _cuda_or("device", _constant(contextlib.nullcontext()))
device_count = _cuda_or("device_count", _constant(1))
get_device_name = _cuda_or("get_device_name", _constant("CPU"))
is_bf16_supported = _cuda_or("is_bf16_supported", _constant(True))
set_device = _cuda_or("set_device", _constant(None))

manual_seed = _cuda_or("manual_seed", torch.manual_seed)
manual_seed_all = _cuda_or("manual_seed_all", torch.manual_seed)

empty_cache = _cuda_or("empty_cache", _constant(None))
max_memory_allocated = _cuda_or("max_memory_allocated", _constant(0))
max_memory_reserved = _cuda_or("max_memory_reserved", _constant(0))
memory_allocated = _cuda_or("memory_allocated", _constant(0))
memory_reserved = _cuda_or("memory_reserved", _constant(0))
reset_peak_memory_stats = _cuda_or("reset_peak_memory_stats", _constant(None))

# Settings of Ascend's compiler and formats. They are kept, and have no effect.
set_compile_mode = set_option = _constant(None)
config = SimpleNamespace(allow_internal_format=False)
conv = SimpleNamespace(allow_hf32=False)
matmul = SimpleNamespace(allow_hf32=False)

# `torch_npu.npu.amp`
GradScaler = functools.partial(torch.amp.GradScaler, "npu")


def autocast(enabled: bool = True, dtype: torch.dtype | None = None, cache_enabled: bool = True) -> Any:
    return torch.autocast(NAMES.local, dtype, enabled, cache_enabled)


def custom_fwd(fwd: Any = None, *, cast_inputs: torch.dtype | None = None) -> Any:
    return torch.amp.custom_fwd(fwd, device_type=NAMES.local, cast_inputs=cast_inputs)


def custom_bwd(bwd: Any) -> Any:
    return torch.amp.custom_bwd(bwd, device_type=NAMES.local)
