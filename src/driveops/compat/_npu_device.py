"""`torch_npu.npu`, for libraries that find `torch_npu` importable and then ask whether a device exists."""

from types import ModuleType

import torch


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def attach_to_torch(torch_npu: ModuleType) -> None:
    """Importing the real package creates `torch.npu`, and many probes rely on that without checking."""
    vars(torch).setdefault("npu", torch_npu.npu)
