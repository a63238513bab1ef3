from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.workload import Workload, key_points
from driveops.cli.frames import Camera, project

VARIANTS = ("model", "small")  # packed features are always channels last


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    if variant == "small":
        levels, num_channels, num_anchors, num_points, num_groups = [(8, 22)], 16, 4, 4, 2
    else:
        levels = [(64, 176), (32, 88), (16, 44), (8, 22)]
        num_channels, num_anchors, num_points, num_groups = 256, 900, 13, 8
    maps = [torch.randn(1, len(rig), num_channels, *level) for level in levels]
    packed = driveops.pack_feature_maps(maps)
    locations, _ = project(rig, key_points(1, num_anchors, num_points=num_points))
    weights = torch.rand(1, num_anchors, num_points, len(rig), len(levels), num_groups)
    in_view = ((locations > 0) & (locations < 1)).all(dim=-1)

    def composition(
        features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
    ) -> Tensor:
        # Every tensor is [camera, group, channel of the group, anchor, point], or broadcasts to that.
        gate = ((locations > 0) & (locations < 1)).all(dim=-1)
        gated = (weights * gate[..., None, None])[0].permute(3, 2, 4, 0, 1)[:, :, :, None]
        grid = locations[0].permute(2, 0, 1, 3) * 2 - 1
        by_level = features.view(len(rig), -1, num_channels).split([h * w for h, w in levels], dim=1)
        total = features.new_zeros(())
        for rows, level, weight in zip(by_level, levels, gated, strict=True):
            samples = F.grid_sample(rows.transpose(1, 2).unflatten(2, level), grid, align_corners=False)
            total = total + (samples.unflatten(1, (num_groups, -1)) * weight).sum(dim=(0, 4))
        return total.flatten(0, 1).T[None]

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
