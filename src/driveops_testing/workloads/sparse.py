"""What the workloads of sparse convolution share: the voxels of two detectors, and spconv."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

import driveops
from driveops.cli.devices import DEVICE_TYPES
from driveops_testing.opinfo import SweepBenchmark
from driveops_testing.workloads.libraries import Adapt, import_peer
from driveops_testing.workloads.points import ten_sweeps
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Function, Library, Workload, random_features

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


def pool_benchmark(pool: Function, composition: Function, compiles: bool = True) -> SweepBenchmark:
    """With the window and the channels of Part-A2's."""

    def workload(variant: str, sweep: Tensor) -> Workload:
        grid = first_grid(sweep)
        _, rules = driveops.strided_rules(*grid, 2, stride=2)
        features = random_features(len(grid[0]), channels(variant, 128))
        return Workload(
            f"{list(features.shape)} to {rules.shape[1]:,} sites, 2x2x2",
            (features, rules),
            pool,
            composition,
            operations=features.numel(),
            compiles=compiles,
            takes_half=True,
        )

    return SweepBenchmark(("model", *OF_FEATURES, "small"), workload)


def from_spconv(adapt: Adapt) -> Function:
    """Raises ImportError if it is not installed."""
    library = import_peer("spconv.pytorch")
    # Its backward pass asks for a CUDA stream even on the CPU, where it then uses none. Without a GPU there
    # is none to get, and with one its kernels need the true answer.
    if not torch.cuda.is_available():
        vars(import_peer("spconv.pytorch.ops"))["get_current_stream"] = lambda: 0
    return adapt(library)


def spconv_peer(adapt: Adapt, on: Sequence[str] = DEVICE_TYPES) -> Library:
    def load(device_type: str) -> Function:
        if device_type == "cuda" and import_peer("spconv.cppconstants").CPU_ONLY_BUILD:
            raise ImportError("this spconv was built without CUDA")
        return from_spconv(adapt)

    return {device_type: partial(load, device_type) for device_type in on}
