from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    Gradients,
    checked_mask,
    export_to_grad,
    fake_gradient,
    no_gradients,
    only_needed,
    refuse_double_backward,
    required,
)
from driveops._operator import define_operator


def cast_rays(
    origins: Tensor, directions: Tensor, occupancy: Tensor, *, threshold: float = 0.5
) -> tuple[Tensor, Tensor, Tensor]:
    """The first occupied voxel on each ray through a grid, as the RayIoU metric needs it.

    Positions are in voxels: `occupancy[b, z, y, x]` covers from x up to x + 1, and likewise in y and z. A ray
    is `origin + distance * direction`, for every distance from 0 on. Directions are not normalised, so if you
    divide unit vectors by the voxel size, the distances are in metres.

    A ray starts in the voxel that holds its origin, or where it enters the grid. Through an edge or a corner
    it steps along z, then y, then x, so it never slips between two voxels that touch. Geometry is computed in
    float64, and every device finds the same voxels. A ray takes fewer than X + Y + Z steps, however far away
    it starts. One that is not finite, or whose direction is 0, misses the grid.

    Args:
        origins: `[B, M, 3]`, floating point: x, y and z. Expand a shared origin, which copies nothing.
        directions: `[B, M, 3]`, floating point.
        occupancy: `[B, Z, Y, X]`, floating point. It is copied unless it is contiguous.
        threshold: a voxel is occupied if its value is above this, compared in the dtype of `occupancy`.

    Returns:
        distances: `[B, M, 2]`, with the dtype of `origins`: where the ray enters and leaves its voxel, or 0
            if it misses the grid. Differentiable once, in `origins` and `directions`.
        voxels: `[B, M]` int64: `(z * Y + y) * X + x` of the first occupied voxel, or else of the ray's last
            voxel in the grid. It is -1 for a ray that misses the grid.
        hits: `[B, M]` bool: whether that voxel is occupied.

    Example:
        >>> occupancy = torch.tensor([0.0, 0, 1, 0]).view(1, 1, 1, 4)
        >>> origins, directions = torch.full((1, 2, 3), 0.5), torch.tensor([[[1.0, 0, 0], [0, 2, 0]]])
        >>> [result.tolist() for result in cast_rays(origins, directions, occupancy)]
        [[[[1.5, 2.5], [0.0, 0.25]]], [[2, 0]], [[True, False]]]
    """
    distances, voxels, hits = _op(origins, directions, occupancy, threshold)
    return distances, voxels, hits


@export_to_grad
def cast_rays_with_argmax(
    origins: Tensor, directions: Tensor, occupancy: Tensor, *, threshold: float = 0.5
) -> tuple[Tensor, Tensor]:
    """The distances of `cast_rays`, and the `argmax` for its backward pass, which is its `voxels`."""
    return cast_rays(origins, directions, occupancy, threshold=threshold)[:2]


@export_to_grad
def cast_rays_backward(
    grad_output: Tensor,
    origins: Tensor,
    directions: Tensor,
    occupancy_size: Sequence[int],
    argmax: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `cast_rays`, from `grad_output` `[B, M, 2]`.

    Returns:
        The gradients of `origins` and of `directions`, `[B, M, 3]` each.
    """
    needs = checked_mask("cast_rays_backward", output_mask, 2)
    argmax = required("cast_rays_backward", "argmax", argmax)
    return only_needed(_backward_op(grad_output, origins, directions, occupancy_size, argmax, *needs), needs)


def _fake(origins: Tensor, *others: Any) -> tuple[Tensor, ...]:
    rays = origins.shape[:2]
    voxels, hits = (origins.new_empty(rays, dtype=dtype) for dtype in (torch.int64, torch.bool))
    return origins.new_empty(*rays, 2), voxels, hits


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.occupancy_size = inputs[2].shape


def _backward(ctx: Any, grad_output: Tensor | None, *unused: Tensor) -> Gradients:
    if grad_output is None:
        return no_gradients(ctx)
    needs = ctx.needs_input_grad[:2]
    origins, directions, voxels = ctx.saved_tensors
    gradients = _backward_op(grad_output, origins, directions, ctx.occupancy_size, voxels, *needs)
    return *only_needed(gradients, needs), None, None


def _fake_backward(
    grad_output: Tensor, origins: Tensor, directions: Tensor, *others: Any
) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, (origins, directions), others[2:]))


_RAYS = "Tensor origins, Tensor directions"
_op = define_operator(
    f"cast_rays({_RAYS}, Tensor occupancy, float threshold) -> (Tensor, Tensor, Tensor)",
    _fake,
    _setup_context,
    _backward,
)
_backward_op = define_operator(
    f"_cast_rays_backward(Tensor grad_output, {_RAYS}, SymInt[] occupancy_size, Tensor argmax, "
    "bool needs_origins, bool needs_directions) -> (Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
