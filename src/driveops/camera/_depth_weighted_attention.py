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
from driveops.camera._level_tables import Table, level_tables


def depth_weighted_attention(
    value: Tensor,
    depth: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """3-D deformable attention in image features that a depth distribution lifts, as in DFA3D.

    Each map stands for the volume `depth[b, s, m, z] * value[b, s, m, :]`, which is never stored.
    `out[b, q, m * D + d]` sums, over levels l and points p, `weights[b, q, m, l, p]` times the trilinear
    sample of head m's volume at `(x * W - 0.5, y * H - 0.5, z * Z - 0.5)`, with zeros around the volume.

    A location that is NaN, or half a pixel or bin or more outside, adds nothing and gets zero gradients. The
    backward pass takes scratch memory of four numbers a sample.

    On CUDA the gradients of `value` and `depth` use atomics, unless
    `torch.use_deterministic_algorithms(True)` is set. That of `depth` must have under 2^31 elements there.

    Args:
        value: `[B, S, M, D]`, floating point: all maps, each row-major, in M heads of any size D.
        depth: `[B, S, M, Z]`, or `[B, S, 1, Z]` if the heads share it, which is faster. Floating point, and
            used as given: each pixel's scores for Z bins, at most 2^24.
        spatial_shapes: `[L, 2]`, int32, int64 or a list: height and width of each map, at most 2^24.
        level_start_index: `[L]`, likewise: the first row of each map on axis S. The maps may be any that lie
            within `value`. With None, each follows the one before, and they must fill it.
        sampling_locations: `[B, Q, M, L, P, 3]`, floating point: x, y and z as fractions of the volume.
        weights: `[B, Q, M, L, P]`, floating point, used as given.

    Returns:
        `[B, Q, M * D]`, with the dtype of `value`. Differentiable once, in the four floating-point inputs.

    Raises:
        ValueError: if a map does not lie within `value`. On CUDA the whole result is NaN instead, as are the
            gradients of that map's locations and weights, and the map adds nothing to the other two.

    Example:
        >>> value = torch.tensor([10.0, 20]).view(1, 2, 1, 1)
        >>> depth = torch.tensor([[1.0, 0], [0.25, 0.75]]).view(1, 2, 1, 2)
        >>> tables = torch.tensor([[1, 2]]), torch.tensor([0])
        >>> locations = torch.tensor([[0.75, 0.5, 0.75], [0.5, 0.5, 0.25]]).view(1, 2, 1, 1, 1, 3)
        >>> depth_weighted_attention(value, depth, *tables, locations, torch.ones(1, 2, 1, 1, 1)).tolist()
        [[[15.0], [7.5]]]
    """
    tables = level_tables("depth_weighted_attention", value, spatial_shapes, level_start_index)
    attended: Tensor = _op(value, depth, *tables, sampling_locations, weights)
    return attended


@export_to_grad
def depth_weighted_attention_backward(
    grad_output: Tensor,
    value: Tensor,
    depth: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True, True, True),
) -> Gradients:
    """The gradients of `depth_weighted_attention`, from `grad_output` `[B, Q, M * D]`.

    Returns:
        The gradients of `value`, `depth`, `sampling_locations` and `weights`, each shaped like its input. The
        last three share one pass over `value`.
    """
    needs = checked_mask("depth_weighted_attention_backward", output_mask, 4)
    tables = level_tables("depth_weighted_attention_backward", value, spatial_shapes, level_start_index)
    inputs = value, depth, *tables, sampling_locations, weights
    return _gradients(grad_output, inputs, needs)


def _gradients(grad_output: Tensor, inputs: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
    gradients = _backward_op(grad_output, *inputs, *needs, torch.are_deterministic_algorithms_enabled())
    return only_needed(gradients, needs)


def _fake(
    value: Tensor, depth: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    return value.new_empty(value.shape[0], locations.shape[1], value.shape[2] * value.shape[3])


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    needs = *ctx.needs_input_grad[:2], *ctx.needs_input_grad[4:]
    gradients = _gradients(grad_output, ctx.saved_tensors, needs)
    return *gradients[:2], None, None, *gradients[2:]


def _fake_backward(grad_output: Tensor, value: Tensor, depth: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, (value, depth, *others[2:4]), others[4:8]))


_INPUTS = (
    "Tensor value, Tensor depth, Tensor spatial_shapes, Tensor level_start_index, Tensor sampling_locations, "
    "Tensor weights"
)
_op = define_operator(f"depth_weighted_attention({_INPUTS}) -> Tensor", _fake, save_inputs(6), _backward)
_backward_op = define_operator(
    f"_depth_weighted_attention_backward(Tensor grad_output, {_INPUTS}, bool needs_value, bool needs_depth, "
    "bool needs_sampling_locations, bool needs_weights, bool deterministic)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
