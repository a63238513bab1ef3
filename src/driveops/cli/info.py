"""`driveops info`: what a bug report or a benchmark needs to know about this installation."""

import argparse
import platform

import torch

import driveops
from driveops._native import cuda_architectures, find_library, select_isa, supported_isas
from driveops.cli.devices import gpu_names, gpu_problem


def describe_installation() -> dict[str, str]:
    return {
        "driveops": driveops.__version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "instruction set": f"{select_isa()} (supported: {', '.join(supported_isas())})",
        "threads": str(torch.get_num_threads()),
        "GPUs": ", ".join(gpu_names()) or "none",
        "CUDA of torch": torch.version.cuda or "none",
        "CUDA kernels": " ".join(cuda_architectures()) or "none",
        "ONNX nodes": "built" if find_library("onnxruntime") else "none",
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no options."""


def run(options: argparse.Namespace) -> int:
    for name, value in describe_installation().items():
        print(f"{name:<16} {value}")
    if torch.cuda.is_available() and (problem := gpu_problem(torch.device("cuda"))):
        print(f"\ndriveops: {problem}")
    return 0
