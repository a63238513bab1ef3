"""What the workloads of sparse convolution share: the voxels of two detectors, and spconv."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.workload import Function, from_library
from driveops.cli.bench.workloads._points import ten_sweeps

# With one more cell along z than the voxels have, as in mmdetection3d.
SPATIAL_SHAPES = {"second": [41, 1600, 1408], "centerpoint": [41, 1024, 1024]}


def voxels_of(model: str, sweep: Tensor) -> tuple[Tensor, Tensor]:
    """Each voxel's mean point, and its coords, in the order in which `voxelize` gives them."""
    if model == "second":
        points = torch.cat([sweep, torch.rand(len(sweep), 1)], dim=1)
        voxelized = driveops.voxelize(
            points, (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5, max_voxels=40_000
        )
    else:
        extent = -51.2, -51.2, -5, 51.2, 51.2, 3
        voxelized = driveops.voxelize(ten_sweeps(sweep), (0.1, 0.1, 0.2), extent, 10, max_voxels=120_000)
    voxels, coords, num_points = voxelized
    return voxels.sum(dim=1) / num_points[:, None], coords


def first_grid(sweep: Tensor) -> tuple[Tensor, list[int], int]:
    """CenterPoint's sites, as the arguments of the rules."""
    return voxels_of("centerpoint", sweep)[1], SPATIAL_SHAPES["centerpoint"], 1


def from_spconv(adapt: Callable[[Any], Function]) -> Function | None:
    def with_cpu_backward(library: Any) -> Function:
        # Its backward pass asks for a CUDA stream even on the CPU, where it then uses none.
        vars(importlib.import_module("spconv.pytorch.ops"))["get_current_stream"] = lambda: 0
        return adapt(importlib.import_module("spconv.pytorch"))

    return from_library("spconv.pytorch", "SparseConvTensor", with_cpu_backward)
