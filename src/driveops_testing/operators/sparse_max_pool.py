import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops_testing.arguments import Arguments, with_int32_indices
from driveops_testing.families.sparse import draw_rules, rulebook_extremes
from driveops_testing.opinfo import CheckCase, CudaWork, Extremes, Growth, OpInfo, SweepBenchmark
from driveops_testing.workloads.sparse import first_grid
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Workload, random_features


def sample_inputs(inputs: int, outputs: int, taps: int, channels: int) -> Arguments:
    return {
        "features": (torch.randn(inputs, channels, dtype=torch.float64) * 4).round() / 4,  # with ties
        "rules": draw_rules(taps, outputs, inputs),
    }


def extremes(n: int) -> Extremes:
    narrow = {"1 channel": {"features": torch.randn(n * n, 1)}}
    return rulebook_extremes(n, {"features": torch.randn(n * n, 16)}, narrow, ("features",))


def workload(variant: str, sweep: Tensor) -> Workload:
    """With the window and the channels of Part-A2's."""
    grid = first_grid(sweep)
    _, rules = driveops.strided_rules(*grid, 2, stride=2)
    features = random_features(len(grid[0]), channels(variant, 128))
    return Workload(
        f"{list(features.shape)} to {rules.shape[1]:,} sites, 2x2x2",
        (features, rules),
        driveops.sparse_max_pool,
        _composition,
        operations=features.numel(),
        takes_half=True,
    )


def _composition(features: Tensor, rules: Tensor) -> Tensor:
    return F.pad(features, (0, 0, 0, 1), value=-torch.inf)[rules].max(dim=0).values


OP = OpInfo(
    "sparse_max_pool",
    sample_inputs,
    sizes={"inputs": 30, "outputs": 21, "taps": 4, "channels": 5},
    large_sizes={"inputs": 2900, "outputs": 1100, "channels": 24},
    variables=("features",),
    cuda_work={
        "forward": CudaWork(launches=1, scratch_bytes=672),
        "backward": CudaWork(launches=2, fills=1, scratch_bytes=480),
    },
    check_cases=[
        CheckCase({"inputs": 40, "outputs": 30, "channels": count}, edit=with_int32_indices)
        for count in (3, 20)
    ],
    extremes_func=extremes,
    tenfold=Growth.SPARSE_LAYERS,
    benchmark=SweepBenchmark(("model", *OF_FEATURES, "small"), workload),
)
