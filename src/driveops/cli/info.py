"""`driveops info`: what a bug report or a benchmark needs to know about this installation."""

import argparse
import platform
from collections.abc import Iterator

import torch

import driveops
from driveops._native import cuda_architectures, find_library, select_isa, supported_isas
from driveops.cli.devices import device_without_kernels, gpu_names, gpu_problem
from driveops.cli.stacks import survey
from driveops.cli.stacks.table import STACKS


def describe_installation() -> dict[str, str]:
    return {
        "driveops": driveops.__version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "instruction set": f"{select_isa()} (supported: {', '.join(supported_isas())})",
        "threads": str(torch.get_num_threads()),
        "GPUs": ", ".join(gpu_names()) or str(device_without_kernels() or "none"),
        "CUDA of torch": torch.version.cuda or "none",
        "CUDA kernels": " ".join(cuda_architectures()) or "none",
        "ONNX nodes": "built" if find_library("onnxruntime") else "none",
    }


def _describe_stack(name: str) -> Iterator[str]:
    stack = STACKS[name]
    obstacles = survey.obstacles(stack)
    for library in stack.libraries:
        version = survey.found_version(library.module)
        if library in obstacles:
            served = " or ".join(f"{start}*" for start in library.served)
            version = f"{version}, not served: {name} needs {served}"
        elif survey.is_served(library):
            version = f"{version}, served"
        place = f" ({survey.found_folder(library.module)})" if survey.is_checkout(library.module) else ""
        yield f"{library.module:<16} {version or 'none'}{place}"
    missing = survey.absent(f"{stack.packages} {stack.kits}")
    if missing:
        yield f"{'also missing':<16} {' '.join(missing)}"
    if pins := survey.unmet_pins(f"{stack.packages} {stack.kits}"):
        yield f"Some models need other versions than those here: `pip install --no-deps {' '.join(pins)}`."
    if obstacles:
        yield f"In a new environment, run `driveops install {name}`. Here, first {survey.removal(obstacles)}."
    elif missing or survey.absent_libraries(stack):
        yield f"Run `driveops install {name}` for what is missing."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no options."""


def run(options: argparse.Namespace) -> int:
    for name, value in describe_installation().items():
        print(f"{name:<16} {value}")
    stacks = survey.stacks_in_use()
    for name in stacks:
        print("", *_describe_stack(name), sep="\n")
    if not stacks:
        print("\nNo OpenMMLab library or OpenPCDet is here. `driveops install --help` lists those served.")
    has_gpu = torch.cuda.is_available() or device_without_kernels()
    if has_gpu and (problem := gpu_problem(torch.device("cuda"))):
        print(f"\ndriveops: {problem}")
    return 0
