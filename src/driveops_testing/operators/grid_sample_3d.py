import itertools
from collections.abc import Sequence

import torch
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Workload, points_in_views, random_features


def sample_inputs(
    batch: int,
    channels: int,
    depth: int,
    height: int,
    width: int,
    out_depth: int,
    out_height: int,
    out_width: int,
) -> Arguments:
    grid = torch.rand(batch, out_depth, out_height, out_width, 3, dtype=torch.float64) * 2.6 - 1.3
    grid[:, :, :, ::4] *= 4  # far enough for several reflections
    return {"input": torch.randn(batch, channels, depth, height, width, dtype=torch.float64), "grid": grid}


def _case(count: int, mode: str, padding_mode: str, channels_last: bool = False) -> CheckCase:
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": channels_last}
    return CheckCase({"channels": count}, options, channels_last=channels_last)


def extremes(n: int) -> Extremes:
    usual = {"input": torch.randn(1, 16, 4, n, n), "grid": torch.rand(1, n, n, 4, 3) * 2 - 1}
    changes = equal_and_outlier(usual, "grid")
    changes["1 channel"] = {"input": torch.randn(1, 1, 4, n, n)}
    changes["reflected from afar"] = {"grid": usual["grid"] * 1000, "padding_mode": "reflection"}
    return Extremes(usual, changes, ("input", "grid"))


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """SparseBEV: the depth axis holds the cameras."""
    small = variant == "small"
    batch_size, num_channels, level, num_queries = (
        (1, 16, (8, 22), 128) if small else (batch(variant, 64), channels(variant, 64), (64, 176), 1460)
    )
    grid = points_in_views(rig, batch_size, num_queries, num_points=4)[..., None, :] * 2 - 1
    if variant == "uniform":
        grid = torch.rand(grid.shape) * 2 - 1
    input = random_features(batch_size, num_channels, len(rig), *level)
    return Workload(
        f"{list(input.shape)}, grid {list(grid.shape)}",
        (input, grid.requires_grad_()),
        lambda input, grid: driveops.grid_sample_3d(input, grid, align_corners=True),
        lambda input, grid: F.grid_sample(input, grid, align_corners=True),
        operations=grid.numel() // 3 * num_channels * 16,
        backward_reads_inputs=True,
    )


OP = OpInfo(
    "grid_sample_3d",
    sample_inputs,
    sizes={
        "batch": 2,
        "channels": 6,
        "depth": 3,
        "height": 5,
        "width": 7,
        "out_depth": 2,
        "out_height": 4,
        "out_width": 9,
    },
    large_sizes={"batch": 1, "channels": 20, "height": 40, "width": 50, "out_height": 90, "out_width": 80},
    variables=("input", "grid"),
    options=tuple(
        {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
        for mode, padding_mode, align_corners in itertools.product(
            ("nearest", "bilinear"), ("zeros", "border", "reflection"), (False, True)
        )
    ),
    coordinates=("grid",),
    atomics=True,
    cuda_work={
        "backward": CudaWork(launches=5, fills=1, scratch_bytes=20544),
        "deterministic backward": CudaWork(launches=7, cub_calls=1, scratch_bytes=30329),
    },
    check_cases=[
        _case(3, "bilinear", "border"),
        _case(20, "bilinear", "zeros"),
        _case(20, "bilinear", "reflection", channels_last=True),
        _case(9, "nearest", "zeros", channels_last=True),
        # So many channels that a block on a GPU takes them in several steps.
        CheckCase(
            {
                "batch": 1,
                "channels": 604,
                "depth": 1,
                "height": 2,
                "width": 2,
                "out_depth": 1,
                "out_width": 10,
            }
        ),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={1: 1}, result=2),
    benchmark=RigBenchmark(
        ("model", "uniform", "batch-1", "batch-8", "channels-last", *OF_FEATURES, "small"), workload
    ),
)
