from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    Gradients,
    checked_mask,
    export_to_grad,
    fake_gradient,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import define_operator


def render_rays(origins: Tensor, directions: Tensor, densities: Tensor) -> Tensor:
    """The expected depth of each ray through a grid of densities, to train occupancy on LiDAR sweeps.

    Rays, voxels and cost are those of `cast_rays`. A ray passes a voxel with the probability
    `exp(-density * length)`, where the length is the difference of the distances at which it leaves and
    enters. Its last voxel in the grid always stops it. Its depth is where it leaves the voxel that stops it,
    as in Khurana et al.'s occupancy forecasting. Nothing is stored for each voxel on a ray.

    On CUDA the densities' gradient uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.
    In that mode they must have fewer than 2^31 elements.

    Args:
        origins: `[B, M, 3]`, floating point: x, y and z, in voxels.
        directions: `[B, M, 3]`, floating point.
        densities: `[B, Z, Y, X]`, floating point and finite, per unit of distance.

    Returns:
        `[B, M]`, with the dtype of `origins`, and 0 for a ray that misses the grid. Differentiable once, in
        all three tensors.

    Example:
        >>> densities = torch.tensor([0.0, 2, 0, 0]).view(1, 1, 1, 4)
        >>> depth = render_rays(torch.zeros(1, 1, 3), torch.tensor([[[1.0, 0, 0]]]), densities)
        >>> round(depth.item(), 3)  # 2 + 2 exp(-2)
        2.271
    """
    depths: Tensor = _op(origins, directions, densities)
    return depths


@export_to_grad
def render_rays_backward(
    grad_output: Tensor,
    origins: Tensor,
    directions: Tensor,
    densities: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True, True),
) -> Gradients:
    """The gradients of `render_rays`, from `grad_output` `[B, M]`. It walks each ray again.

    Returns:
        The gradients of `origins` and `directions`, `[B, M, 3]` each, and of `densities`, `[B, Z, Y, X]`.
    """
    needs = checked_mask("render_rays_backward", output_mask, 3)
    return _gradients(grad_output, (origins, directions, densities), needs)


def _gradients(grad_output: Tensor, inputs: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
    gradients = _backward_op(grad_output, *inputs, *needs, torch.are_deterministic_algorithms_enabled())
    return only_needed(gradients, needs)


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    return _gradients(grad_output, ctx.saved_tensors, ctx.needs_input_grad)


def _fake_backward(grad_output: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, others[:3], others[3:6]))


_INPUTS = "Tensor origins, Tensor directions, Tensor densities"
_op = define_operator(
    f"render_rays({_INPUTS}) -> Tensor",
    lambda origins, *others: origins.new_empty(origins.shape[:2]),
    save_inputs(3),
    _backward,
)
_backward_op = define_operator(
    f"_render_rays_backward(Tensor grad_output, {_INPUTS}, bool needs_origins, bool needs_directions, "
    "bool needs_densities, bool deterministic) -> (Tensor, Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
