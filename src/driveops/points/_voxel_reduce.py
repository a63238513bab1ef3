from typing import Any

import torch
from torch import Tensor

from driveops._arguments import REDUCTIONS, choice
from driveops._gradients import leave_out_zero_gradients, refuse_second_order
from driveops._operator import define_operator

_MODES = (*REDUCTIONS, "sum")


def voxel_reduce(features: Tensor, indices: Tensor, num_voxels: int, *, mode: str = "max") -> Tensor:
    """Reduces the features of the points in each voxel. `group_points` takes the result back to the points.

    A voxel without points gives 0. A maximum is NaN if one of its values is, and its gradient goes to the
    first point that has it. On CUDA, means and sums are repeatable in deterministic mode.

    Args:
        features: `[B, N, C]` or `[N, C]`, floating point.
        indices: `[B, N]` or `[N]`, int32 or int64: each point's voxel, as from `voxelize_dynamic`. A point
            whose index is not from 0 to `num_voxels - 1` is dropped.
        num_voxels: of all clouds together.
        mode: `"max"`, `"mean"` or `"sum"`.

    Returns:
        `[num_voxels, C]`, with the dtype of `features`. Differentiable once.

    Example:
        >>> features = torch.tensor([[1.0], [-5], [2], [7]])
        >>> voxel_reduce(features, torch.tensor([0, 2, 0, -1]), 3, mode="mean").tolist()
        [[1.5], [0.0], [-5.0]]
    """
    return reduce_with_record(features, indices, num_voxels, mode)[0]


def reduce_with_record(
    features: Tensor, indices: Tensor, num_voxels: int, mode: str
) -> tuple[Tensor, Tensor]:
    """The second result holds the row of each maximum or -1, the count of each mean, and nothing for sums."""
    number = choice("voxel_reduce", "mode", mode, _MODES)
    reduced, record = _forward(
        features, indices, num_voxels, number, torch.are_deterministic_algorithms_enabled()
    )
    return reduced, record


def _fake(features: Tensor, indices: Tensor, num_voxels: int, mode: int, flag: bool) -> tuple[Tensor, Tensor]:
    sizes = num_voxels, features.shape[-1]
    return features.new_empty(sizes), features.new_empty((sizes, sizes[:1], (0,))[mode], dtype=torch.int32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    leave_out_zero_gradients(ctx)
    ctx.save_for_backward(inputs[1], output[1])
    ctx.mode = inputs[3]


def _differentiate(ctx: Any, grad_output: Tensor | None, unused: None) -> tuple[Tensor | None, ...]:
    gradient = None if grad_output is None else _backward(grad_output, *ctx.saved_tensors, ctx.mode)
    return gradient, None, None, None, None


def _fake_backward(grad_output: Tensor, indices: Tensor, record: Tensor, mode: int) -> Tensor:
    return grad_output.new_empty(*indices.shape, grad_output.shape[1])


_forward = define_operator(
    "voxel_reduce(Tensor features, Tensor indices, SymInt num_voxels, int mode, bool deterministic)"
    " -> (Tensor, Tensor)",
    _fake,
    _save,
    _differentiate,
)
_backward = define_operator(
    "_voxel_reduce_backward(Tensor grad_output, Tensor indices, Tensor record, int mode) -> Tensor",
    _fake_backward,
    backward=refuse_second_order,
)
