from collections.abc import Sequence

from torch import Tensor

from driveops._gradients import Gradients, checked_mask, export_to_grad
from driveops.camera._level_sampling import define_level_sampling, level_sampling_gradients
from driveops.camera._level_tables import Table, level_tables


def deformable_attention(
    value: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """Multi-scale deformable attention, as in Deformable DETR and BEVFormer.

    `out[b, q, m * D + d]` sums, over levels l and points p, `weights[b, q, m, l, p]` times the bilinear
    sample of head m's map at pixel `(x * W - 0.5, y * H - 0.5)`, with zeros around the map.

    A location that is NaN, or half a pixel or more outside, adds nothing and gets zero gradients. That
    includes a pixel position of exactly -1, as in mmcv's CUDA kernel; mmcv's CPU path has a gradient there.
    There is no `im2col_step`.

    On CUDA the gradient of `value` uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        value: `[B, S, M, D]`, floating point: all maps, each row-major, in M heads of any size D.
        spatial_shapes: `[L, 2]`, int32, int64 or a list: height and width of each map, at most 2^24.
        level_start_index: `[L]`, likewise: the first row of each map on axis S. The maps may be any that lie
            within `value`. With None, each follows the one before, and they must fill it.
        sampling_locations: `[B, Q, M, L, P, 2]`, floating point: x and y as fractions of the map.
        weights: `[B, Q, M, L, P]`, floating point, used as given.

    Returns:
        `[B, Q, M * D]`, with the dtype of `value`. Differentiable once, in the three floating-point inputs.

    Raises:
        ValueError: if a map does not lie within `value`. On CUDA the whole result is NaN instead, as are the
            gradients of that map's locations and weights, and the map adds nothing to that of `value`.

    Example:
        >>> import torch
        >>> value = torch.tensor([1.0, 2, 3, 4, 5, 6]).view(1, 6, 1, 1)
        >>> tables = torch.tensor([[2, 3]]), torch.tensor([0])
        >>> locations = torch.tensor([[0.5, 0.25], [0.25, 0.5], [0.0, 0.25]]).view(1, 3, 1, 1, 1, 2)
        >>> deformable_attention(value, *tables, locations, torch.ones(1, 3, 1, 1, 1)).flatten().tolist()
        [2.0, 2.75, 0.5]
    """
    tables = level_tables("deformable_attention", value, spatial_shapes, level_start_index)
    attended: Tensor = _deformable_op(value, *tables, sampling_locations, weights)
    return attended


def geometric_kernel_attention(
    value: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """Deformable attention at whole pixels, without interpolation, as in MapTR.

    A location off the map reads the nearest pixel of its edge. All else is as in `deformable_attention`.

    Args:
        value: `[B, S, M, D]`, floating point: all maps, each row-major, in M heads of any size D.
        spatial_shapes: `[L, 2]`, int32, int64 or a list: height and width of each map.
        level_start_index: `[L]`, likewise, or None: the first row of each map on axis S.
        sampling_locations: `[B, Q, M, L, P, 2]`, int32 or int64: x and y in pixels.
        weights: `[B, Q, M, L, P]`, floating point, used as given.

    Returns:
        `[B, Q, M * D]`, with the dtype of `value`. Differentiable once, in `value` and `weights`.

    Raises:
        ValueError: if a map does not lie within `value`. On CUDA, the result is NaN instead.

    Example:
        >>> import torch
        >>> value = torch.tensor([1.0, 2, 3, 4, 5, 6]).view(1, 6, 1, 1)
        >>> tables = torch.tensor([[2, 3]]), torch.tensor([0])
        >>> pixels = torch.tensor([[1, 0], [9, 1]]).view(1, 2, 1, 1, 1, 2)
        >>> geometric_kernel_attention(value, *tables, pixels, torch.ones(1, 2, 1, 1, 1)).flatten().tolist()
        [2.0, 6.0]
    """
    tables = level_tables("geometric_kernel_attention", value, spatial_shapes, level_start_index)
    attended: Tensor = _geometric_op(value, *tables, sampling_locations, weights)
    return attended


@export_to_grad
def deformable_attention_backward(
    grad_output: Tensor,
    value: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True, True),
) -> Gradients:
    """The gradients of `deformable_attention`, from `grad_output` `[B, Q, M * D]`.

    Returns:
        The gradients of `value`, `sampling_locations` and `weights`, each shaped like its input. The last
        two share one pass.
    """
    tables = level_tables("deformable_attention_backward", value, spatial_shapes, level_start_index)
    tensors = grad_output, value, *tables, sampling_locations, weights
    needs = checked_mask("deformable_attention_backward", output_mask, 3)
    return level_sampling_gradients(_deformable_backward_op, tensors, needs)


@export_to_grad
def geometric_kernel_attention_backward(
    grad_output: Tensor,
    value: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `geometric_kernel_attention`, from `grad_output` `[B, Q, M * D]`.

    Returns:
        The gradients of `value` and `weights`, each shaped like its input.
    """
    tables = level_tables("geometric_kernel_attention_backward", value, spatial_shapes, level_start_index)
    tensors = grad_output, value, *tables, sampling_locations, weights
    needs_value, needs_weights = checked_mask("geometric_kernel_attention_backward", output_mask, 2)
    return level_sampling_gradients(_geometric_backward_op, tensors, (needs_value, False, needs_weights))[::2]


def _fake(value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    return value.new_empty(value.shape[0], locations.shape[1], value.shape[2] * value.shape[3])


_deformable_op, _deformable_backward_op = define_level_sampling("deformable_attention", "value", _fake)
_geometric_op, _geometric_backward_op = define_level_sampling("geometric_kernel_attention", "value", _fake)
