import torch
from torch import Tensor

import driveops
from driveops_testing.families.grouping import grouping, grouping_op
from driveops_testing.opinfo import Copies, CudaWork, SweepBenchmark
from driveops_testing.workloads.libraries import CUDA, from_mmcv
from driveops_testing.workloads.points import as_mmcv_has_them, draw_clouds, thinned, through_batch
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Function, Workload


def workload(variant: str, sweep: Tensor) -> Workload:
    """PointRCNN's second level, at its larger radius."""
    points = thinned(draw_clouds(sweep, batch(variant, 2), 16_384), 4)
    indices = driveops.ball_query(points, thinned(points, 4), radius=1, num_samples=32)
    num_channels = channels(variant, 96)
    return Workload(
        f"{len(points)}x{points.shape[1]:,} points, {indices.shape[1]:,} balls of 32, C {num_channels}",
        (torch.randn(*points.shape[:2], num_channels, requires_grad=True), indices),
        driveops.group_points,
        _composition,
        operations=0,
        libraries={"mmcv": from_mmcv("grouping_operation", _as_ours, CUDA)},
        own_inputs={"mmcv": as_mmcv_has_them},
        takes_half=True,
    )


def _as_ours(group: Function) -> Function:
    return lambda features, indices: group(features.mT, indices).movedim(1, -1)


def _composition(features: Tensor, indices: Tensor) -> Tensor:
    """`index_select` is as quick, but its gradient is slower."""
    rows = through_batch(indices, features).view(-1, 1).expand(-1, features.shape[2])
    return features.flatten(0, 1).gather(0, rows).view(*indices.shape, -1)


OP = grouping_op(
    "group_points",
    grouping,
    variables=("features",),
    supports_gradgrad=True,
    cuda_work={
        "forward": CudaWork(launches=2, scratch_bytes=216),
        "backward": CudaWork(launches=2, fills=1, scratch_bytes=216),
        "deterministic backward": CudaWork(launches=4, cub_calls=1, scratch_bytes=2257),
    },
    tenfold=Copies(axes={1: 1}, result=1),
    benchmark=SweepBenchmark(
        ("model", "batch-1", "batch-8", "channels-first", *OF_FEATURES, "small"), workload
    ),
)
