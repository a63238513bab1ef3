from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import as_floats, choice
from driveops._gradients import (
    Gradients,
    checked_mask,
    export_to_grad,
    fake_gradient,
    no_gradients,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import define_operator
from driveops.camera._plan_grids import check_tagged_grid, tag_with_grid

ROUNDINGS = ("floor", "trunc")


def lift_splat(
    feats: Tensor,
    depth: Tensor,
    depth_bins: Tensor,
    intrinsics: Tensor,
    camera_to_ego: Tensor,
    *,
    image_size: Sequence[int],
    point_range: Sequence[float],
    grid_size: Sequence[int],
    image_augmentation: Tensor | None = None,
    bev_augmentation: Tensor | None = None,
    rounding: str = "floor",
) -> Tensor:
    """Lifts camera features along depth and pools them into a BEV grid, as in BEVFusion and BEVDepth.

    This is the view transform of Lift, Splat, Shoot. Each pixel of the features has a point at each depth
    bin, which adds `depth * feats` to the cell that it lies in. The outer product is never stored, and all
    shapes are static. A point outside the grid, or at a depth that is not finite, is dropped. It equals
    `frustum_pool` with the plan of `frustum_cells`, which a fixed rig need only make once.

    The geometry is float64, so a point within float32's rounding of a border may fall in another cell than
    in a float32 implementation. CUDA finds the same cells as the CPU. Sums use float32 or more.

    On CUDA the sum uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    These matrices are refused:

    - One that is not finite, or has no inverse where one is needed.
    - A 4x4 one whose last row is not 0, 0, 0, 1, as when it is transposed.
    - Intrinsics that are transposed, or resized in all three rows. A pinhole's third row must be 0, 0, 1. In
      a `lidar2img`, which an augmentation may have scaled, its length must be between 0.55 and 1.87.
    - An `image_augmentation` that moves a pixel by 1 or more for each unit of depth, or the reverse. That is
      the sign of a 3x3 matrix for `(u, v, 1)` in its corner.

    Args:
        feats: `[B, N, C, H, W]`, for N cameras. All tensors are floating point.
        depth: `[B, N, D, H, W]`: each bin's weight, used as given.
        depth_bins: `[D]`: each bin's depth along the optical axis, with any spacing.
        intrinsics: `[B, N, 3, 3]`: from a camera's frame to `(u * depth, v * depth, depth)` in its original
            image. Or projections of 3x4 or 4x4, as KITTI's, whose fourth column is added to that.
        camera_to_ego: `[B, N, 4, 4]`: from a camera's frame to the vehicle's, or the LiDAR's.
        image_size: `(height, width)` of the network's input. Column i of the features lies at its pixel
            `i * (width - 1) / (W - 1)`, and rows likewise.
        point_range: `(x_min, y_min, z_min, x_max, y_max, z_max)` of the grid.
        grid_size: `(Z, Y, X)`, with under 2^31 cells in all.
        image_augmentation: `[B, N, 4, 4]`: from `(u, v, depth, 1)` in the original image to the same in the
            network's input. It holds any resizing and cropping.
        bev_augmentation: `[B, 4, 4]`: applied to the points after `camera_to_ego`.
        rounding: `"floor"`, or `"trunc"`, which also puts the points within one cell below the grid into its
            first cells. **Checkpoints that were trained with `.long()` need that**: where Z is 1, it takes
            in a whole grid's height more.

    Returns:
        `[B, C, Z, Y, X]`, contiguous, with the dtype of `feats`. Differentiable once, in `feats` and `depth`.

    Raises:
        ValueError: for a refused matrix. On CUDA the sample's first cell is NaN instead, and the camera adds
            nothing to the gradients.

    Example:
        >>> feats, depth = torch.full((1, 1, 1, 1, 1), 10.0), torch.tensor([0.25, 0.75]).view(1, 1, 2, 1, 1)
        >>> camera = torch.tensor([0.5, 2.5]), torch.eye(3)[None, None], torch.eye(4)[None, None]
        >>> grid = {"point_range": (-1, -1, 0, 1, 1, 3), "grid_size": (3, 1, 1)}
        >>> lift_splat(feats, depth, *camera, image_size=(1, 1), **grid).flatten().tolist()
        [2.5, 0.0, 7.5]
    """
    calibration = depth_bins, intrinsics, camera_to_ego, image_augmentation, bev_augmentation
    number = choice("lift_splat", "rounding", rounding, ROUNDINGS)
    settings = image_size, as_floats(point_range), grid_size, number
    deterministic = torch.are_deterministic_algorithms_enabled()
    grid: Tensor = _splat_op(feats, depth, *calibration, *settings, deterministic)[0]
    return grid


def frustum_cells(
    depth_bins: Tensor,
    intrinsics: Tensor,
    camera_to_ego: Tensor,
    *,
    featmap_size: Sequence[int],
    image_size: Sequence[int],
    point_range: Sequence[float],
    grid_size: Sequence[int],
    image_augmentation: Tensor | None = None,
    bev_augmentation: Tensor | None = None,
    rounding: str = "floor",
) -> Tensor:
    """The BEV cell of each depth bin of each pixel: a plan for `frustum_pool`, made once for a fixed rig.

    The plan remembers its `grid_size`, and so do its views, its deep copies and what `torch.save` stores of
    it. A new tensor, as from `.to(device)`, `.clone()` or a state dict, has only the cells, and so has a plan
    in a graph. Those cannot show that they are for a smaller or reshaped grid, so store `grid_size` too.

    Args:
        featmap_size: `(H, W)` of the features. The other arguments are those of `lift_splat`.

    Returns:
        `[B, N, D, H, W]`, int32: `(z * Y + y) * X + x`, or -1 outside the grid.

    Raises:
        ValueError: for a matrix that `lift_splat` refuses. On CUDA, that camera's cells are
            `1 - 2**31` instead, which `frustum_pool` takes for an error.

    Example:
        >>> camera = torch.tensor([0.5, 2.5, 9.0]), torch.eye(3)[None, None], torch.eye(4)[None, None]
        >>> grid = {"point_range": (-1, -1, 0, 1, 1, 3), "grid_size": (3, 1, 1)}
        >>> frustum_cells(*camera, featmap_size=(1, 1), image_size=(1, 1), **grid).flatten().tolist()
        [0, 2, -1]
    """
    calibration = depth_bins, intrinsics, camera_to_ego, image_augmentation, bev_augmentation
    number = choice("frustum_cells", "rounding", rounding, ROUNDINGS)
    settings = image_size, as_floats(point_range), grid_size, number
    cells: Tensor = _cells_op(*calibration, *settings, featmap_size)
    tag_with_grid(cells, grid_size)
    return cells


def frustum_pool(feats: Tensor, depth: Tensor, cells: Tensor, grid_size: Sequence[int]) -> Tensor:
    """Lift-splat with precomputed cells, from `frustum_cells` or any other camera model.

    Sums, determinism and limits are those of `lift_splat`.

    Args:
        feats: `[B, N, C, H, W]`, floating point.
        depth: `[B, N, D, H, W]`, floating point.
        cells: `[B, N, D, H, W]`, or with 1 for B to serve all samples; int32 or int64: `(z * Y + y) * X + x`.
            A point whose cell is negative, such as -1, is dropped.
        grid_size: `(Z, Y, X)`, as in the plan.

    Returns:
        `[B, C, Z, Y, X]`, contiguous, with the dtype of `feats`. Differentiable once, in `feats` and `depth`.

    Raises:
        ValueError: if a cell is past the grid's last. On CUDA the sample's first cell is NaN instead, and the
            point adds nothing to the gradients. Also, on any device, if `cells` is a plan that
            `frustum_cells` made for another `grid_size`.

    Example:
        >>> feats, depth = torch.full((1, 1, 1, 1, 1), 10.0), torch.tensor([0.25, 0.75]).view(1, 1, 2, 1, 1)
        >>> frustum_pool(feats, depth, torch.tensor([2, 0]).view(1, 1, 2, 1, 1), (1, 1, 3)).flatten().tolist()
        [7.5, 0.0, 2.5]
    """
    grid: Tensor = _pool_op(
        feats, depth, cells, grid_size, torch.are_deterministic_algorithms_enabled(), True
    )
    check_tagged_grid(cells, grid_size)
    return grid


@export_to_grad
def frustum_pool_backward(
    grad_output: Tensor,
    feats: Tensor,
    depth: Tensor,
    cells: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `frustum_pool`, from `grad_output` `[B, C, Z, Y, X]`.

    With the `cells` of `frustum_cells`, they are also those of `lift_splat`.

    Returns:
        The gradients of `feats`, `[B, N, C, H, W]` with C innermost in memory, and of `depth`,
        `[B, N, D, H, W]`.
    """
    needs = checked_mask("frustum_pool_backward", output_mask, 2)
    return _gradients(grad_output, (feats, depth, cells), needs)


def _gradients(grad_output: Tensor, inputs: tuple[Tensor, ...], needs: tuple[bool, ...]) -> Gradients:
    grad_feats, grad_depth = only_needed(_backward_op(grad_output, *inputs, *needs), needs)
    return None if grad_feats is None else grad_feats.movedim(-1, -3), grad_depth


def _fake_cells(depth_bins: Tensor, intrinsics: Tensor, *others: Any) -> Tensor:
    return intrinsics.new_empty(*intrinsics.shape[:2], depth_bins.shape[0], *others[-1], dtype=torch.int32)


def _fake_grid(feats: Tensor, grid_size: list[int]) -> Tensor:
    return feats.new_empty(feats.shape[0], feats.shape[2], *grid_size)


def _fake_pool(feats: Tensor, depth: Tensor, cells: Tensor, grid_size: list[int], *options: bool) -> Tensor:
    return _fake_grid(feats, grid_size)


def _fake_splat(feats: Tensor, depth: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _fake_grid(feats, others[-3]), depth.new_empty(depth.shape, dtype=torch.int32)


def _setup_splat_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:2], output[1])


def _backward(ctx: Any, grad_output: Tensor | None, *unused: Tensor) -> Gradients:
    needs, constants = ctx.needs_input_grad[:2], (None,) * (len(ctx.needs_input_grad) - 2)
    if grad_output is None or not any(needs):
        return no_gradients(ctx)
    return _gradients(grad_output, ctx.saved_tensors, needs) + constants


def _fake_backward(
    grad_output: Tensor, feats: Tensor, depth: Tensor, cells: Tensor, *needs: bool
) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, (feats.movedim(2, -1), depth), needs))


_GEOMETRY = (
    "Tensor depth_bins, Tensor intrinsics, Tensor camera_to_ego, Tensor? image_augmentation, "
    "Tensor? bev_augmentation, SymInt[] image_size, float[] point_range, SymInt[] grid_size, int rounding"
)
_FRUSTUMS = "Tensor feats, Tensor depth, Tensor cells"
_splat_op = define_operator(
    f"lift_splat(Tensor feats, Tensor depth, {_GEOMETRY}, bool deterministic) -> (Tensor, Tensor)",
    _fake_splat,
    _setup_splat_context,
    _backward,
)
_cells_op = define_operator(f"frustum_cells({_GEOMETRY}, SymInt[] featmap_size) -> Tensor", _fake_cells)
# A program that was stored without `checks_cells` drops the cells past the grid.
_pool_op = define_operator(
    f"frustum_pool({_FRUSTUMS}, SymInt[] grid_size, bool deterministic, bool checks_cells=False) -> Tensor",
    _fake_pool,
    save_inputs(3),
    _backward,
)
_backward_op = define_operator(
    f"_frustum_pool_backward(Tensor grad_output, {_FRUSTUMS}, bool needs_feats, bool needs_depth)"
    " -> (Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
