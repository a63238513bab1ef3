"""The cache of large blocks of CPU memory, which results and scratch reuse from call to call."""

import ctypes
import os
from operator import index

import torch

from driveops._native import _library

__all__ = ["cached_bytes", "empty_cache", "set_cache_limit"]

_DEFAULT_MEGABYTES = 2048
_MAX_BYTES = 2**63 - 1

_library.driveops_cached_bytes.restype = _library.driveops_set_cache_limit.restype = ctypes.c_int64


def cached_bytes() -> int:
    """The bytes that are kept for reuse. No tensor has them.

    Example:
        >>> empty_cache()
        >>> cached_bytes()
        0
    """
    return int(_library.driveops_cached_bytes())


def empty_cache() -> None:
    """Gives the system all memory that is kept for reuse. Tensors keep theirs.

    Example:
        >>> empty_cache()
    """
    _library.driveops_empty_cache()


def set_cache_limit(num_bytes: int) -> int:
    """Sets the most that may be kept for reuse, and frees what is over it.

    Args:
        num_bytes: with 0, all memory comes from torch's allocator. The default is 2 GiB, or the MiB in the
            environment variable `DRIVEOPS_CACHE_MB`.

    Returns:
        The previous limit.

    Example:
        >>> previous = set_cache_limit(2**28)
        >>> set_cache_limit(previous)
        268435456
    """
    if index(num_bytes) < 0:
        raise ValueError(f"set_cache_limit: num_bytes must be at least 0, got {num_bytes}")
    return int(_library.driveops_set_cache_limit(ctypes.c_int64(min(index(num_bytes), _MAX_BYTES))))


def _limit_of_environment() -> int:
    megabytes = os.environ.get("DRIVEOPS_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise ValueError(f"driveops: DRIVEOPS_CACHE_MB must be a whole number from 0, got {megabytes}")
    return int(megabytes) << 20


def _check_storage_layout() -> None:
    """Lets the library check how this torch lays out a storage. If it is new, only scratch is cached."""
    probe = torch.empty(123, dtype=torch.uint8, device="cpu")
    if type(probe) is not torch.Tensor:  # imported under a mode with fake tensors
        return
    storage = probe.untyped_storage()
    addresses = getattr(probe, "_cdata", 0), getattr(storage, "_cdata", 0), probe.data_ptr()
    if all(addresses):
        _library.driveops_check_storage_layout(*map(ctypes.c_void_p, addresses), ctypes.c_int64(probe.nbytes))


_check_storage_layout()
set_cache_limit(_limit_of_environment())
