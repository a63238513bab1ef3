"""The peers from other libraries. None is imported before a run on a device that it serves asks for it."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from driveops import compat
from driveops.cli.devices import DEVICE_TYPES
from driveops_testing.workloads.workload import Function, Library

CPU, CUDA = ("cpu",), ("cuda",)

Adapt = Callable[[Any], Function]


def import_peer(module: str) -> Any:
    """Raises ImportError too if `driveops.compat` is behind the package, which would time us against us."""
    imported, package = importlib.import_module(module), module.partition(".")[0]
    if any(name.partition(".")[0] == package for name in compat.report()):
        raise ImportError(f"driveops.compat stands in for {package} in this process")
    return imported


def from_library(module: str, name: str, adapt: Adapt, on: Sequence[str] = DEVICE_TYPES) -> Library:
    return dict.fromkeys(on, lambda: adapt(getattr(import_peer(module), name)))


def from_mmcv(name: str, adapt: Adapt = lambda peer: peer, on: Sequence[str] = DEVICE_TYPES) -> Library:
    return from_library("mmcv.ops", name, adapt, on)


def wrapped(library: Library, wrap: Adapt) -> Library:
    return {device: partial(lambda load: wrap(load()), load) for device, load in library.items()}


def on_contiguous(peer: Function) -> Function:
    """mmcv ignores strides, so its users must make these copies."""
    return lambda *inputs: peer(*(tensor.contiguous() for tensor in inputs))


def load(libraries: Mapping[str, Library], device_type: str) -> tuple[dict[str, Function], dict[str, str]]:
    """Of those that have the job on such a device: the ones that load, and why the others do not."""
    peers, left_out = {}, {}
    for name, library in libraries.items():
        if device_type not in library:
            continue
        try:
            peers[name] = library[device_type]()
        except Exception as error:  # a build for another torch or CUDA fails in many ways
            left_out[name] = reason(error)
    return peers, left_out


def reason(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"{error.name} is not installed"
    first_line = str(error).strip().partition("\n")[0]
    return first_line[:200] or type(error).__name__
