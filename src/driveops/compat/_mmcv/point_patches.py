"""Patches of the Python around samplings and searches."""

from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, widened
from driveops.compat._common.replacing import Function, Overlay
from driveops.compat._mmcv.neighbours import stack_ball_query_forward


def sample_on_any_device(module: ModuleType) -> None:
    def sample(ctx: Any, kernel: Function, points: Tensor, num_points: int) -> Tensor:
        batch_size, count = points.shape[:2]
        indices = points.new_empty(batch_size, num_points, dtype=torch.int32)
        unused = points.new_empty(0)
        kernel(points, unused, indices, b=batch_size, n=count, m=num_points)
        ctx.mark_non_differentiable(indices)
        return indices

    def from_points(ctx: Any, points_xyz: Tensor, num_points: int) -> Tensor:
        return sample(ctx, module.ext_module.furthest_point_sampling_forward, points_xyz, num_points)

    def from_distances(ctx: Any, points_dist: Tensor, num_points: int) -> Tensor:
        return sample(
            ctx, module.ext_module.furthest_point_sampling_with_dist_forward, points_dist, num_points
        )

    module.FurthestPointSampling.forward = staticmethod(from_points)
    module.FurthestPointSamplingWithDist.forward = staticmethod(from_distances)


def leave_the_current_gpu_alone(module: ModuleType) -> None:
    """Our operators run on their tensors' device, whichever is current."""
    cuda = SimpleNamespace(current_device=lambda: -1, set_device=lambda device: None)
    vars(module)["torch"] = Overlay(torch, cuda=cuda)


def square_distances_in_float32(module: ModuleType) -> None:
    original = module.ThreeNN.forward

    def forward(ctx: Any, target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        distances, nearest = original(ctx, widened("three_nn", "target", target), source)
        return distances.to(target.dtype), nearest

    module.ThreeNN.forward = staticmethod(forward)


def keep_the_inner_radius(module: ModuleType) -> None:
    original = module.BallQuery.forward

    def forward(
        ctx: Any,
        min_radius: Number,
        max_radius: Number,
        sample_num: int,
        xyz: Tensor,
        center_xyz: Tensor,
        xyz_batch_cnt: Tensor | None = None,
        center_xyz_batch_cnt: Tensor | None = None,
    ) -> Any:
        if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
            return original(ctx, min_radius, max_radius, sample_num, xyz, center_xyz)
        indices = center_xyz.new_empty(center_xyz.shape[0], sample_num, dtype=torch.int32)
        clouds = center_xyz, center_xyz_batch_cnt, xyz, xyz_batch_cnt
        stack_ball_query_forward(*clouds, indices, max_radius, sample_num, min_radius)
        ctx.mark_non_differentiable(indices)
        return indices

    module.BallQuery.forward = staticmethod(forward)
