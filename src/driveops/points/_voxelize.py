import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import as_floats, limit
from driveops._gradients import Gradients, no_gradients
from driveops._operator import define_operator
from driveops.points._group_points import group_points


def voxelize(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    max_points: int,
    *,
    max_voxels: int | None = None,
    point_counts: Tensor | None = None,
    padded: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Hard voxelization: the first points of each voxel, as in PointPillars, SECOND and CenterPoint.

    Each axis has `floor((max - min) / size + 0.5)` cells, and a point is in cell
    `floor((position - min) / size)`. That is mmcv's float32 arithmetic to the bit, unless the points are
    float64. A point outside the cells, or not finite, is in no voxel. Voxels come cloud by cloud, in the
    order of their first points, on every device. Time and memory follow the points, whatever the range.

    V depends on the data, so the call synchronizes with a GPU, and `torch.compile` needs its setting
    `capture_dynamic_output_shape_ops`. `padded=True` avoids both.

    Args:
        points: `[B, N, F]`, or `[N, F]` for stacked clouds or a single one. Floating point, with x, y and z
            first. A batch has under 2^31 - 1 points.
        voxel_size: along x, y and z.
        point_range: `(x_min, y_min, z_min, x_max, y_max, z_max)`, of at most 2^21 cells a side.
        max_points: that a voxel keeps.
        max_voxels: that a cloud keeps. Later points still join those. None or -1 for no limit.
        point_counts: `[B]`, int32 or int64: the sizes of stacked clouds.
        padded: if true, V is `B * max_voxels`, or without that limit the number of points, and empty voxels
            with coords of -1 come last. The call then works in a CUDA graph and under `vmap`. It is about
            the result, whatever the form of the input.

    Returns:
        voxels: `[V, max_points, F]`, padded with zeros. Differentiable in `points`, to any order.
        coords: `[V, 4]` int32: cloud, z, y, x.
        num_points: `[V]` int32: how many points each keeps.

    Raises:
        ValueError: if counts are negative or have another sum. On CUDA with `padded`, all clouds count as
            empty instead.

    Example:
        >>> points = torch.tensor([[2.5, 0.5, 0], [0.5, 1.5, 0], [2.25, 0, 0], [9, 9, 9]])
        >>> voxels, coords, num_points = voxelize(points, (1, 1, 1), (0, 0, 0, 4, 2, 1), max_points=2)
        >>> voxels[..., 0].tolist(), coords.tolist(), num_points.tolist()
        ([[2.5, 2.25], [0.5, 0.0]], [[0, 0, 0, 2], [0, 0, 1, 0]], [2, 1])
    """
    grid = as_floats(voxel_size), as_floats(point_range)
    voxels, _, coords, num_points = _hard_op(
        points, point_counts, *grid, max_points, limit(max_voxels), padded
    )
    return voxels, coords, num_points


def voxelize_dynamic(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    max_voxels: int | None = None,
    point_counts: Tensor | None = None,
    padded: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Dynamic voxelization: each point's voxel, for `voxel_reduce`, as in MVX-Net.

    It is `voxelize` without a limit on a voxel's points, and without a copy of them.

    Returns:
        indices: `[B, N]` or `[N]` int64: each point's voxel among the V, or -1.
        coords, num_points: as for `voxelize`.

    Example:
        >>> points = torch.tensor([[2.5, 0.5, 0], [0.5, 1.5, 0], [2.25, 0, 0], [9, 9, 9]])
        >>> voxelize_dynamic(points, (1, 1, 1), (0, 0, 0, 4, 2, 1))[0].tolist()
        [0, 1, 0, -1]
    """
    grid = as_floats(voxel_size), as_floats(point_range)
    indices, coords, num_points = _dynamic_op(points, point_counts, *grid, limit(max_voxels), padded)
    return indices, coords, num_points


def voxel_coords(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    point_counts: Tensor | None = None,
) -> Tensor:
    """The voxel coordinates of each point.

    The arguments and the arithmetic are those of `voxelize`. The call never synchronizes with a GPU.

    Returns:
        `[B, N, 4]` or `[N, 4]` int32: cloud, z, y and x, or all -1 for a point that is in no voxel.

    Example:
        >>> voxel_coords(torch.tensor([[2.5, 1.5, 0], [4, 0, 0]]), (1, 1, 1), (0, 0, 0, 4, 2, 1)).tolist()
        [[0, 0, 1, 2], [-1, -1, -1, -1]]
    """
    coords: Tensor = _coords_op(points, point_counts, as_floats(voxel_size), as_floats(point_range))
    return coords


def _fake_dynamic(
    points: Tensor, point_counts: Tensor | None, size: Any, extent: Any, max_voxels: int, padded: bool
) -> tuple[Tensor, ...]:
    if not padded:
        num_voxels: Any = torch.library.get_ctx().new_dynamic_size()
    elif max_voxels < 0:
        num_voxels = math.prod(points.shape[:-1])
    else:
        num_voxels = max_voxels * (
            math.prod(points.shape[:-2]) if point_counts is None else point_counts.shape[0]
        )
    return (
        points.new_empty(points.shape[:-1], dtype=torch.int64),
        points.new_empty(num_voxels, 4, dtype=torch.int32),
        points.new_empty(num_voxels, dtype=torch.int32),
    )


def _fake_hard(
    points: Tensor, point_counts: Tensor | None, size: Any, extent: Any, max_points: int, *count: Any
) -> tuple[Tensor, ...]:
    slots, coords, num_points = _fake_dynamic(points, point_counts, size, extent, *count)
    return points.new_empty(coords.shape[0], max_points, points.shape[-1]), slots, coords, num_points


def _fake_coords(points: Tensor, *others: Any) -> Tensor:
    return points.new_empty(*points.shape[:-1], 4, dtype=torch.int32)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, grad_voxels: Tensor | None, *unused: Tensor) -> Gradients:
    if grad_voxels is None:
        return no_gradients(ctx)
    return group_points(grad_voxels.flatten(0, 1), *ctx.saved_tensors), *(None,) * 6


_INPUTS = "Tensor points, Tensor? point_counts, float[] voxel_size, float[] point_range"
# The second result is each point's row among the V * max_points, or -1.
_hard_op = define_operator(
    f"voxelize({_INPUTS}, SymInt max_points, SymInt max_voxels, bool padded)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _fake_hard,
    _setup_context,
    _backward,
)
_dynamic_op = define_operator(
    f"voxelize_dynamic({_INPUTS}, SymInt max_voxels, bool padded) -> (Tensor, Tensor, Tensor)", _fake_dynamic
)
_coords_op = define_operator(f"voxel_coords({_INPUTS}) -> Tensor", _fake_coords)
