"""What the commands that take `--device` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

import driveops
from driveops._native import cuda_problem, select_isa
from driveops._other_devices import IS_ROCM, other_accelerator

DEVICE_TYPES = ("cpu", "cuda")

_NVIDIA_DRIVER = Path("/dev/nvidiactl")  # shows a GPU also to a torch without CUDA


def gpu_names() -> list[str]:
    """torch also counts the GPUs whose driver is too old for it, but cannot name those."""
    usable = torch.cuda.is_available()
    return [
        torch.cuda.get_device_name(index) if usable else "a GPU whose driver this torch cannot use"
        for index in range(torch.cuda.device_count())
    ]


def device_without_kernels() -> torch.device | None:
    """This machine's accelerator, if the operators serve it by copies."""
    device = other_accelerator()
    return device if device is not None and torch.accelerator.is_available() else None


def _copies_notice() -> str:
    if device := device_without_kernels():
        kind = "ROCm" if IS_ROCM else device.type
        return f"operators copy {kind} tensors to the CPU and back, as only NVIDIA's GPUs have kernels"
    return ""


def require(device_type: str) -> None:
    """Raises ValueError unless torch, the kernels and the driver serve such a device."""
    if device_type == "cuda":
        _refuse(_installation_problem())


def require_gpu(gpu: torch.device) -> None:
    """Raises ValueError unless the kernels run on this one."""
    _refuse(gpu_problem(gpu))


def _refuse(problem: str) -> None:
    if problem:
        raise ValueError(f"--device cuda needs a GPU on which the kernels run: {problem}")


def _installation_problem() -> str:
    if notice := _copies_notice():
        return notice
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no GPU that it can use"
    return cuda_problem().removeprefix("driveops: ")


def gpu_problem(gpu: torch.device) -> str:
    """Why the kernels cannot run on this GPU, or "". Only a launch shows whether they were built for it."""
    if problem := _installation_problem():
        return problem
    try:
        driveops.anchor_response_flags(torch.zeros(1, 4).to(gpu), (1, 1), (1, 1), 1).cpu()
    except RuntimeError as error:
        return str(error).removeprefix("driveops: ").partition("\n")[0]
    return ""


def choose_device(device_type: str | None) -> tuple[torch.device, str]:
    """The first GPU on which the kernels run, or else the CPU; and why a GPU that is there was passed over.

    Raises ValueError if the type is "cuda" and there is no such GPU.
    """
    cpu, count = torch.device("cpu"), torch.cuda.device_count()
    has_gpu = count or _NVIDIA_DRIVER.exists() or device_without_kernels()
    if device_type == "cpu" or not (device_type or has_gpu):
        return cpu, ""
    problems = []
    for gpu in (torch.device("cuda", index) for index in range(max(count, 1))):
        problems.append(gpu_problem(gpu))
        if not problems[-1]:
            return gpu, ""
    if device_type:
        _refuse(problems[0])
    return cpu, problems[0]


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({select_isa()}, threads: {torch.get_num_threads()})"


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
