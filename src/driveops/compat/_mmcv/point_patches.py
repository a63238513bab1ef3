"""Patches of the Python around samplings and searches."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, widened
from driveops.compat._mmcv.neighbours import stack_ball_query_forward
from driveops.compat._mmcv.replacing import Function, wrap_method


@contextmanager
def sample_on_any_device(module: ModuleType) -> Iterator[None]:
    """Allocates on the points' device, and not always on a GPU. Takes distances in float16."""

    def forward_with(kernel: str) -> Any:
        def forward(ctx: Any, points: Tensor, num_points: int) -> Tensor:
            batch_size, count = points.shape[:2]
            indices = points.new_empty(batch_size, num_points, dtype=torch.int32)
            unused = points.new_empty(0)
            getattr(module.ext_module, kernel)(points, unused, indices, b=batch_size, n=count, m=num_points)
            ctx.mark_non_differentiable(indices)
            return indices

        return staticmethod(forward)

    yield
    module.FurthestPointSampling.forward = forward_with("furthest_point_sampling_forward")
    module.FurthestPointSamplingWithDist.forward = forward_with("furthest_point_sampling_with_dist_forward")


class _TorchWithoutCurrentGpu:
    """Our operators run on their tensors' device, whichever is current."""

    cuda = SimpleNamespace(current_device=lambda: -1, set_device=lambda device: None)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


@contextmanager
def leave_the_current_gpu_alone(module: ModuleType) -> Iterator[None]:
    """Does not ask for the current GPU, so it also takes CPU tensors."""
    yield
    vars(module)["torch"] = _TorchWithoutCurrentGpu()


def _with_wide_squares(forward: Function, ctx: Any, target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    distances, nearest = forward(ctx, widened("three_nn", "target", target), source)
    return distances.to(target.dtype), nearest


@contextmanager
def square_distances_in_float32(module: ModuleType) -> Iterator[None]:
    """Keeps squared distances in float32, since in float16 they overflow from a distance of 256."""
    yield
    wrap_method(module.ThreeNN, "forward", _with_wide_squares)


def _with_inner_radius(
    forward: Function,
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
        return forward(ctx, min_radius, max_radius, sample_num, xyz, center_xyz)
    indices = center_xyz.new_empty(center_xyz.shape[0], sample_num, dtype=torch.int32)
    clouds = center_xyz, center_xyz_batch_cnt, xyz, xyz_batch_cnt
    stack_ball_query_forward(*clouds, indices, max_radius, sample_num, min_radius)
    ctx.mark_non_differentiable(indices)
    return indices


@contextmanager
def keep_the_inner_radius(module: ModuleType) -> Iterator[None]:
    """min_radius also holds for stacked clouds."""
    yield
    wrap_method(module.BallQuery, "forward", _with_inner_radius)
