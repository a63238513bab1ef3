"""mmcv's voxelization and dynamic scatter. Cells are z, y, x, and buffers arrive zeroed."""

from collections.abc import Sequence

from torch import Tensor

import driveops
from driveops import grad
from driveops.compat._common.arguments import (
    Number,
    integer,
    integers,
    reals,
    require_axes,
    require_choice,
    widened,
)
from driveops.compat._common.dynamic_scatter import REDUCTIONS, scatter_into_voxels

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "hard_voxelize_forward",
]


def _require_three_axes(operator: str, num_axes: Number) -> None:
    if integer(num_axes) != 3:
        raise ValueError(f"{operator}: NDim must be 3, got {num_axes}")


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor | Sequence[float],
    coors_range: Tensor | Sequence[float],
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: Number,
    max_voxels: Number,
    NDim: Number = 3,  # noqa: N803
    deterministic: bool = True,
) -> None:
    """Fills the first `voxel_num` rows of three buffers. The order is always deterministic.

    Natively `voxelize`. `NDim` must be 3.
    """
    name = "hard_voxelize_forward"
    _require_three_axes(name, NDim)
    max_points, max_voxels = integers(max_points, max_voxels)
    require_axes(name, points=(points, "N, F"), voxels=(voxels, f"V, {max_points}, F"))
    results = driveops.voxelize(
        points, reals(voxel_size), reals(coors_range), max_points, max_voxels=max_voxels
    )
    count = results[0].shape[0]
    voxels[:count], coors[:count], num_points_per_voxel[:count] = results[0], results[1][:, 1:], results[2]
    voxel_num.fill_(count)


def dynamic_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor | Sequence[float],
    coors_range: Tensor | Sequence[float],
    coors: Tensor,
    NDim: Number = 3,  # noqa: N803
) -> None:
    """A point outside the grid gets -1 in all three columns.

    Unlike in mmcv, that also holds on CUDA. Natively `voxel_coords`.
    """
    name = "dynamic_voxelize_forward"
    _require_three_axes(name, NDim)
    require_axes(name, points=(points, "N, F"), coors=(coors, "N, 3"))
    coors.copy_(driveops.voxel_coords(points, reals(voxel_size), reals(coors_range))[:, 1:])


def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    """Natively `voxelize_dynamic` and `voxel_reduce`, whose voxels come by first point.

    These are sorted by cell.
    """
    return scatter_into_voxels("dynamic_point_to_voxel_forward", feats, coors, reduce_type)


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    """The gradient of a maximum goes to the first point that has it."""
    name = "dynamic_point_to_voxel_backward"
    require_axes(
        name,
        grad_feats=(grad_feats, "N, C"),
        grad_reduced_feats=(grad_reduced_feats, "V, C"),
        coors_idx=(coors_idx, "N"),
        reduce_count=(reduce_count, "V"),
    )
    require_choice(name, "reduce_type", reduce_type, REDUCTIONS)
    if reduce_type == "max":
        _, argmax = grad.voxel_reduce_with_argmax(feats, coors_idx, len(reduce_count))
        grad_feats.scatter_(0, argmax.long(), grad_reduced_feats)
        return
    grad_rows = grad_reduced_feats
    if reduce_type == "mean":
        grad_rows = widened(name, "grad_reduced_feats", grad_rows) / reduce_count[:, None]
    grad_feats.copy_(driveops.group_points(grad_rows, coors_idx))
