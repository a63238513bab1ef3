from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Workload, points_in_views


def sample_inputs(
    batch: int, views: int, channels: int, queries: int, points: int, height: int, width: int
) -> Arguments:
    """Some points lie off the map, and some in no view."""
    return {
        "feature_map_0": torch.randn(batch, views, height, width, channels, dtype=torch.float64),
        "feature_map_1": torch.randn(
            batch, views, height // 2 + 1, width // 2, channels, dtype=torch.float64
        ),
        "sampling_locations": torch.rand(batch, queries, points, 3, dtype=torch.float64) * 1.6 - 0.3,
        "weights": torch.randn(batch, queries, points, 2, dtype=torch.float64),
    }


def with_a_list(feature_map_0: Tensor, feature_map_1: Tensor, **others: Any) -> Arguments:
    return {"feature_maps": [feature_map_0, feature_map_1], **others}


def extremes(n: int) -> Extremes:
    usual = {
        "feature_maps": [torch.randn(1, 2, n, n, 32)],
        "sampling_locations": torch.rand(1, n * n, 4, 3),
        "weights": torch.rand(1, n * n, 4, 1),
    }
    changes = equal_and_outlier(usual, "sampling_locations")
    changes["1 channel"] = {"feature_maps": [torch.randn(1, 2, n, n, 1)]}
    return Extremes(usual, changes, ("sampling_locations", "weights"))


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """SparseBEV's. The torch peer is `grid_sample` on each level."""
    if variant == "small":
        batch_size, levels, num_channels, num_queries = 1, [(8, 22), (4, 11)], 16, 12
    else:  # SparseBEV: 8 frames in 4 groups
        levels, num_queries = [(64, 176), (32, 88), (16, 44), (8, 22)], 900
        batch_size, num_channels = batch(variant, 32), channels(variant, 64)
    maps = [torch.randn(batch_size, len(rig), *level, num_channels, requires_grad=True) for level in levels]
    locations = points_in_views(rig, batch_size, num_queries, num_points=4)
    weights = torch.randn(*locations.shape[:3], len(levels)).softmax(dim=-1)

    def composition(*inputs: Tensor) -> Tensor:
        *maps, locations, weights = inputs
        total, grid = locations.new_zeros(()), locations[:, :, :, None] * 2 - 1
        for level, weight in zip(maps, weights[:, None].unbind(dim=-1), strict=True):
            total = total + F.grid_sample(level.movedim(-1, 1), grid, align_corners=True)[..., 0] * weight
        return total.transpose(1, 2)

    return Workload(
        f"{len(levels)} levels from {list(maps[0].shape)}, {num_queries} queries of 4 points",
        (*maps, locations.requires_grad_(), weights.requires_grad_()),
        lambda *inputs: driveops.multi_view_sample(inputs[:-2], *inputs[-2:]),
        composition,
        operations=weights.numel() * num_channels * 8,
        backward_reads_inputs=True,
        features=tuple(range(len(maps))),
        channel_axis=2,
    )


OP = OpInfo(
    "multi_view_sample",
    sample_inputs,
    sizes={"batch": 2, "views": 3, "channels": 5, "queries": 11, "points": 4, "height": 6, "width": 9},
    large_sizes={"batch": 1, "channels": 24, "queries": 400, "height": 20, "width": 30},
    variables=("feature_map_0", "feature_map_1", "sampling_locations", "weights"),
    coordinates=("sampling_locations",),
    channel_axis=-1,
    atomics=True,
    adapt=with_a_list,
    like_main=("feature_map_1",),
    result_order=(0, 1, 3, 2),
    cuda_work={
        "backward": CudaWork(launches=7, fills=2, scratch_bytes=8448),
        "deterministic backward": CudaWork(launches=11, fills=2, cub_calls=2, scratch_bytes=13673),
    },
    check_cases=[CheckCase({"channels": count}) for count in (3, 20)],
    extremes_func=extremes,
    tenfold=Copies(axes={4: 1, 5: 1}, result=1),
    benchmark=RigBenchmark(
        ("model", "batch-1", "batch-8", "channels-first", *OF_FEATURES, "small"), workload
    ),
)
