"""What the commands that take `--device` share."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from driveops._native import cuda_problem

DEVICE_TYPES = ("cpu", "cuda")


def gpu_names() -> list[str]:
    """torch also counts the GPUs whose driver is too old for it, but cannot name those."""
    usable = torch.cuda.is_available()
    return [
        torch.cuda.get_device_name(index) if usable else "a GPU whose driver this torch cannot use"
        for index in range(torch.cuda.device_count())
    ]


def require(device_type: str) -> None:
    """Raises ValueError unless the operators can run on such a device."""
    if device_type == "cpu":
        return
    if not torch.cuda.is_available():
        raise ValueError(f"--device cuda needs a GPU, and torch {torch.__version__} finds none it can use")
    if problem := cuda_problem():
        raise ValueError(problem.removeprefix("driveops: "))


@contextmanager
def deterministic_mode(enabled: bool, fill_new_tensors: bool = True) -> Iterator[None]:
    """This mode may fill new tensors with NaN, which shows what no kernel wrote but takes time."""
    settings = torch.utils.deterministic
    before = torch.are_deterministic_algorithms_enabled(), settings.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(enabled)
    settings.fill_uninitialized_memory = fill_new_tensors  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before[0])
        settings.fill_uninitialized_memory = before[1]  # type: ignore[attr-defined]
