import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.grouping import grouping, grouping_op
from driveops_testing.opinfo import Copies, CudaWork, SweepBenchmark
from driveops_testing.workloads.libraries import CUDA, from_mmcv
from driveops_testing.workloads.points import as_mmcv_has_them, draw_clouds, thinned, through_batch
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Function, Workload


def sample_inputs(**sizes: int) -> Arguments:
    arguments = grouping(**sizes)
    return arguments | {"weights": torch.randn(arguments["indices"].shape, dtype=torch.float64)}


def workload(variant: str, sweep: Tensor) -> Workload:
    """PointRCNN's last level. Its weights come from positions, so they get no gradient."""
    queries = draw_clouds(sweep, batch(variant, 2), 16_384)
    num_channels = channels(variant, 256)
    points = thinned(queries, 4)
    squared_distances, indices = driveops.knn(points, queries, 3)
    weights = F.normalize(1 / (squared_distances.sqrt() + 1e-8), p=1, dim=2)
    return Workload(
        f"{len(points)}x{queries.shape[1]:,} points from 3 of {points.shape[1]:,}, C {num_channels}",
        (torch.randn(*points.shape[:2], num_channels, requires_grad=True), indices, weights),
        driveops.interpolate_points,
        _composition,
        operations=2 * indices.numel() * num_channels,
        libraries={"mmcv": from_mmcv("three_interpolate", _as_ours, CUDA)},
        own_inputs={"mmcv": as_mmcv_has_them},
    )


def _as_ours(interpolate: Function) -> Function:
    return lambda features, indices, weights: interpolate(features.mT, indices, weights).mT


def _composition(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    bags = through_batch(indices, features).flatten(0, 1)
    rows = F.embedding_bag(bags, features.flatten(0, 1), mode="sum", per_sample_weights=weights.flatten(0, 1))
    return rows.view(*indices.shape[:2], -1)


OP = grouping_op(
    "interpolate_points",
    sample_inputs,
    variables=("features", "weights"),
    cuda_work={
        "forward": CudaWork(launches=2, scratch_bytes=432),
        "backward": CudaWork(launches=3, fills=1, scratch_bytes=216),
        "deterministic backward": CudaWork(launches=5, cub_calls=1, scratch_bytes=2257),
    },
    tenfold=Copies(axes={1: 1, 2: 1}, result=1),
    benchmark=SweepBenchmark(
        ("model", "batch-1", "batch-8", "channels-first", *OF_FEATURES, "small"), workload
    ),
)
