from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera, project
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Workload, key_points


def sample_inputs(
    batch: int,
    anchors: int,
    points: int,
    cameras: int,
    levels: int,
    groups: int,
    channels: int,
    height: int,
    width: int,
) -> Arguments:
    """`channels` is per group. Cameras differ in shape, and unused rows lie between the maps."""
    sides = [
        [height >> level, (width >> level) + camera] for camera in range(cameras) for level in range(levels)
    ]
    shapes = torch.tensor(sides, dtype=torch.int64).view(-1, 2)
    rows = shapes.prod(dim=1) + 1
    return {
        "features": torch.randn(batch, int(rows.sum()), groups * channels, dtype=torch.float64),
        "spatial_shapes": shapes.view(cameras, levels, 2),
        "level_start_index": (rows.cumsum(0) - rows + 1).view(cameras, levels),
        "sampling_locations": torch.rand(batch, anchors, points, cameras, 2, dtype=torch.float64) * 1.4 - 0.2,
        "weights": torch.randn(batch, anchors, points, cameras, levels, groups, dtype=torch.float64),
    }


def extremes(n: int) -> Extremes:
    usual = {
        "features": torch.randn(1, n * n, 64),
        "spatial_shapes": torch.tensor([[[n, n]]]),
        "level_start_index": torch.tensor([[0]]),
        "sampling_locations": torch.rand(1, n, n, 1, 2),
        "weights": torch.rand(1, n, n, 1, 1, 2),
    }
    groups = {f"groups of {size}": {"weights": torch.rand(1, n, n, 1, 1, 64 // size)} for size in (1, 4, 64)}
    changes = equal_and_outlier(usual, "sampling_locations") | groups
    return Extremes(usual, changes, ("features", "sampling_locations", "weights"))


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """Sparse4D's. The torch peer is `grid_sample` on each level, then a weighted sum."""
    if variant == "small":
        levels, num_channels, num_anchors, num_points, num_groups = [(8, 22)], 16, 4, 4, 2
    else:
        levels = [(64, 176), (32, 88), (16, 44), (8, 22)]
        num_channels, num_anchors, num_points, num_groups = 8 * channels(variant, 32), 900, 13, 8
    batch_size = batch(variant, 1)
    maps = [torch.randn(batch_size, len(rig), num_channels, *level) for level in levels]
    packed = driveops.pack_feature_maps(maps)
    locations, _ = project(rig, key_points(batch_size, num_anchors, num_points=num_points))
    weights = torch.rand(batch_size, num_anchors, num_points, len(rig), len(levels), num_groups)
    in_view = ((locations > 0) & (locations < 1)).all(dim=-1)

    def composition(
        features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
    ) -> Tensor:
        # Every tensor is [view, group, channel of the group, anchor, point], or broadcasts to that.
        gate = ((locations > 0) & (locations < 1)).all(dim=-1)
        gated = (weights * gate[..., None, None]).permute(4, 0, 3, 5, 1, 2).flatten(1, 2)[:, :, :, None]
        grid = locations.permute(0, 3, 1, 2, 4).flatten(0, 1) * 2 - 1
        by_level = features.reshape(batch_size * len(rig), -1, num_channels).split(
            [h * w for h, w in levels], dim=1
        )
        total = features.new_zeros(())
        for rows, level, weight in zip(by_level, levels, gated, strict=True):
            samples = F.grid_sample(rows.transpose(1, 2).unflatten(2, level), grid, align_corners=False)
            terms = samples.unflatten(1, (num_groups, -1)) * weight
            total = total + terms.unflatten(0, (batch_size, -1)).sum(dim=(1, 5))
        return total.flatten(1, 2).mT

    return Workload(
        f"{len(rig)} cameras, {len(levels)} levels, C {num_channels}, {num_anchors} anchors of {num_points} "
        f"points, {in_view.float().mean():.0%} in view",
        tuple(
            tensor.contiguous().requires_grad_(tensor.is_floating_point())
            for tensor in (*packed, locations, weights)
        ),
        driveops.deformable_aggregation,
        composition,
        operations=int(in_view.sum()) * len(levels) * num_channels * 8,
        backward_reads_inputs=True,
    )


OP = OpInfo(
    "deformable_aggregation",
    sample_inputs,
    sizes={
        "batch": 2,
        "anchors": 7,
        "points": 5,
        "cameras": 3,
        "levels": 2,
        "groups": 4,
        "channels": 3,
        "height": 6,
        "width": 9,
    },
    large_sizes={"batch": 1, "anchors": 700, "channels": 16, "height": 30, "width": 44},
    variables=("features", "sampling_locations", "weights"),
    coordinates=("sampling_locations",),
    channel_axis=-1,
    optional=("level_start_index",),
    atomics=True,
    cuda_work={
        "backward": CudaWork(launches=3, fills=1, scratch_bytes=13440),
        "deterministic backward": CudaWork(launches=6, cub_calls=1, scratch_bytes=40816),
    },
    check_cases=[
        CheckCase({"anchors": 5, "points": 47, "groups": 2, "channels": count}) for count in (3, 20)
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={3: 1, 4: 1}, result=1),
    benchmark=RigBenchmark(("model", "batch-8", "channels-first", *OF_FEATURES, "small"), workload),
)
