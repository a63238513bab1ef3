"""What the commands that take `--device` share."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from driveops._native import cuda_problem

DEVICE_TYPES = ("cpu", "cuda")


def require(device_type: str) -> None:
    """Raises ValueError unless the operators can run on such a device."""
    if device_type == "cpu":
        return
    if not torch.cuda.is_available():
        raise ValueError(f"--device cuda needs a GPU, and torch {torch.__version__} finds none")
    if problem := cuda_problem():
        raise ValueError(problem.removeprefix("driveops: "))


@contextmanager
def deterministic_mode(enabled: bool, fill_new_tensors: bool = True) -> Iterator[None]:
    """In this mode torch by default fills each new tensor with NaN, which shows what no kernel wrote, and takes time."""
    settings = torch.utils.deterministic
    before = torch.are_deterministic_algorithms_enabled(), settings.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(enabled)
    settings.fill_uninitialized_memory = fill_new_tensors  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before[0])
        settings.fill_uninitialized_memory = before[1]  # type: ignore[attr-defined]
