"""What `mmcv._ext` tells environment reports."""

import torch

import driveops
from driveops.interop import cuda_architectures

__all__ = ["get_compiler_version", "get_compiling_cuda_version"]


def get_compiler_version() -> str:
    """No compiler built this extension, so a report names what stands in for it."""
    return f"driveops {driveops.__version__}"


def get_compiling_cuda_version() -> str:
    """That of torch, if there are CUDA kernels for it to run."""
    return torch.version.cuda if torch.version.cuda and cuda_architectures() else "not available"
