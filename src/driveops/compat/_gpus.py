"""Whether our kernels run on this machine's GPUs, asked without starting CUDA in this process."""

import os
from functools import cache

import torch

from driveops import interop

_AFTER_A_FORK = "initialization error"  # CUDA's answer where the parent process had started it
_TEGRA = (72, 87, 101)  # which run no code for a lower number, except as PTX


@cache
def gpu_obstacle() -> str:
    """Why the kernels cannot serve a GPU that torch sees. "" if they can, or if it sees none."""
    accelerator = torch.accelerator.current_accelerator()  # of this build, or of a package like torch_npu
    if accelerator is not None and accelerator.type != "cuda" and torch.accelerator.is_available():
        return f"torch has a device of type {accelerator.type}"
    if not torch.cuda.device_count():  # which asks NVML
        return ""
    if torch.version.cuda is None or not interop.cuda_architectures():  # known before the driver is asked
        return interop.cuda_problem().removeprefix("driveops: ")
    # A process that has started CUDA cannot fork one that uses it. If this one has, asking does no harm.
    answer = None if torch.cuda.is_initialized() else _ask_in_a_fork()
    return (_ask() if answer is None else answer) or ""


def serves(architectures: list[str], gpu: int) -> bool:
    """Whether code for these, such as "sm_80" or "compute_90", runs on a GPU such as 86."""
    for architecture in architectures:
        kind, _, digits = architecture.partition("_")
        number = int(digits)
        is_kin = number // 10 == gpu // 10 and number not in _TEGRA and gpu not in _TEGRA
        if number == gpu or (number < gpu and (kind == "compute" or is_kin)):
            return True
    return False


def _ask() -> str | None:
    """None where CUDA cannot be used after a fork."""
    if problem := interop.cuda_problem():
        return None if _AFTER_A_FORK in problem else problem.removeprefix("driveops: ")
    try:
        capabilities = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
    except RuntimeError:
        return None
    built = interop.cuda_architectures()
    for major, minor in capabilities:
        if not serves(built, 10 * major + minor):
            return f"the kernels were built for {' '.join(built)}, and a GPU is sm_{major}{minor}"
    return ""


def _ask_in_a_fork() -> str | None:
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            if (answer := _ask()) is not None:
                os.write(writer, os.fsencode(f"{answer}\n"))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        line = os.fsdecode(pipe.readline())
    os.waitpid(child, 0)
    return line.strip() if line else None
