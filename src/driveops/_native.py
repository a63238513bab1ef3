"""Loads the compiled kernels, and asks them about instruction sets, GPUs and errors."""

import ctypes
import enum
import itertools
import os
import sys
from pathlib import Path

import torch

from driveops._platform import LIBRARY_SUFFIX


def find_library(part: str) -> str | None:
    name = f"libdriveops_{part}{LIBRARY_SUFFIX}"
    # An editable installation keeps the libraries in a second folder of the package.
    paths = (Path(folder, "lib", name) for folder in sys.modules["driveops"].__path__)
    return next((str(path) for path in paths if path.is_file()), None)


_path = find_library("torch")
if _path is None:
    raise ImportError("driveops: the kernels are not built. Install the package with `pip install .`")
torch.ops.load_library(_path)
_library = ctypes.CDLL(_path)
_library.driveops_supported_isa.argtypes = [ctypes.c_size_t]
_library.driveops_supported_isa.restype = ctypes.c_char_p
_library.driveops_select_isa.restype = ctypes.c_char_p
_library.driveops_cuda_architectures.restype = ctypes.c_char_p
_library.driveops_cuda_problem.restype = ctypes.c_char_p


def supported_isas() -> list[str]:
    """The instruction sets that this processor runs, slowest first."""
    names = map(_library.driveops_supported_isa, itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def select_isa(name: str | None = None) -> str:
    """Switches the whole process to an instruction set, if one is named. Returns the active one."""
    active: bytes | None = _library.driveops_select_isa(name and name.encode())
    if active is None:
        raise ValueError(
            f"driveops: DRIVEOPS_ISA must be one that this processor runs ({', '.join(supported_isas())}), "
            f"got {name or os.environ['DRIVEOPS_ISA']}"
        )
    return active.decode()


def cuda_architectures() -> list[str]:
    """What the CUDA kernels were built for, such as "sm_90", or nothing if there are none."""
    names: bytes = _library.driveops_cuda_architectures()
    return names.decode().split()


def cuda_problem() -> str:
    """The error that a CUDA tensor would meet before any kernel runs, or "" if there is none."""
    message: bytes = _library.driveops_cuda_problem()
    return os.fsdecode(message)


class ErrorKind(enum.IntEnum):
    """As in cpp/driveops/core/error.h."""

    INVALID_ARGUMENT = 1
    OUT_OF_MEMORY = 2
    RUNTIME = 3


def take_last_error() -> tuple[ErrorKind | None, str]:
    """The kind and message of the last error that a kernel threw on this thread. Each is given once."""
    message = ctypes.c_char_p()
    kind = _library.driveops_take_last_error(ctypes.byref(message))
    return ErrorKind(kind) if kind else None, os.fsdecode(message.value or b"")
