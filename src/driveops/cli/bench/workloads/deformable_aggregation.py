from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.variants import OF_FEATURES, batch, channels
from driveops.cli.bench.workload import Workload, key_points
from driveops.cli.frames import Camera, project

VARIANTS = (
    "model",
    "batch-8",
    "channels-first",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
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
