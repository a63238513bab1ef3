from typing import Any

import torch
from torch import Tensor

from driveops._arguments import REDUCTIONS, choice
from driveops._gradients import Gradients, check_tensors, export_to_grad, refuse_double_backward, required
from driveops._operator import define_operator

_MODES = (*REDUCTIONS, "sum")


def voxel_reduce(features: Tensor, indices: Tensor, num_voxels: int, *, mode: str = "max") -> Tensor:
    """A segment reduction of point features into voxels (dynamic scatter), as in MVX-Net.

    A voxel without points gives 0. A maximum is NaN if one of its values is, and its gradient goes to the
    first point that has it. `group_points(result, indices)` takes the result back to the points.

    On CUDA means and sums use atomics, unless `torch.use_deterministic_algorithms(True)` is set.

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
    return _reduce(features, indices, num_voxels, mode)[0]


@export_to_grad
def voxel_reduce_with_argmax(features: Tensor, indices: Tensor, num_voxels: int) -> tuple[Tensor, Tensor]:
    """`voxel_reduce` with `mode="max"`, and the argmax that `voxel_reduce_backward` needs.

    Returns:
        maxima: `[num_voxels, C]`.
        argmax: int32, of the same shape: the first row of `features.flatten(0, -2)` that has each maximum,
            or -1 for an empty voxel.

    Example:
        >>> voxel_reduce_with_argmax(torch.tensor([[1.0], [-5], [2]]), torch.tensor([0, 2, 0]), 3)[1].tolist()
        [[2], [-1], [1]]
    """
    return _reduce(features, indices, num_voxels, "max")


@export_to_grad
def voxel_reduce_with_counts(features: Tensor, indices: Tensor, num_voxels: int) -> tuple[Tensor, Tensor]:
    """`voxel_reduce` with `mode="mean"`, and the counts that `voxel_reduce_backward` needs.

    Returns:
        means: `[num_voxels, C]`.
        counts: `[num_voxels]` int32: the number of points in each voxel.
    """
    return _reduce(features, indices, num_voxels, "mean")


@export_to_grad
def voxel_reduce_backward(
    grad_output: Tensor,
    indices: Tensor,
    *,
    mode: str = "max",
    argmax: Tensor | None = None,
    counts: Tensor | None = None,
) -> Tensor:
    """The gradient of `voxel_reduce`: `[*indices.shape, C]`.

    Args:
        grad_output: `[num_voxels, C]`.
        argmax: for `mode="max"`, from `voxel_reduce_with_argmax`.
        counts: for `mode="mean"`, from `voxel_reduce_with_counts` or `voxelize_dynamic`.
    """
    name = "voxel_reduce_backward"
    number = choice(name, "mode", mode, _MODES)
    check_tensors(name, grad_output=grad_output)
    if mode == "max":
        saved = required(name, "argmax", argmax).contiguous()
    elif mode == "mean":
        saved = required(name, "counts", counts).contiguous()
    else:
        saved = grad_output.new_empty(0, dtype=torch.int32)
    grad_features: Tensor = _backward_op(grad_output, indices, saved, number)
    return grad_features


def _reduce(features: Tensor, indices: Tensor, num_voxels: int, mode: str) -> tuple[Tensor, Tensor]:
    """The second result is the argmax of a maximum, the counts of a mean, and empty for a sum."""
    number = choice("voxel_reduce", "mode", mode, _MODES)
    reduced, saved = _op(features, indices, num_voxels, number, torch.are_deterministic_algorithms_enabled())
    return reduced, saved


def _fake(
    features: Tensor, indices: Tensor, num_voxels: int, mode: int, deterministic: bool
) -> tuple[Tensor, Tensor]:
    sizes = num_voxels, features.shape[-1]
    return features.new_empty(sizes), features.new_empty((sizes, sizes[:1], (0,))[mode], dtype=torch.int32)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(inputs[1], output[1])
    ctx.mode = inputs[3]


def _backward(ctx: Any, grad_output: Tensor | None, unused: None) -> Gradients:
    gradient = None if grad_output is None else _backward_op(grad_output, *ctx.saved_tensors, ctx.mode)
    return gradient, None, None, None, None


def _fake_backward(grad_output: Tensor, indices: Tensor, saved: Tensor, mode: int) -> Tensor:
    return grad_output.new_empty(*indices.shape, grad_output.shape[1])


_op = define_operator(
    "voxel_reduce(Tensor features, Tensor indices, SymInt num_voxels, int mode, bool deterministic)"
    " -> (Tensor, Tensor)",
    _fake,
    _setup_context,
    _backward,
)
# `record` is the forward pass's second result. Stored graphs hold the schema's names.
_backward_op = define_operator(
    "_voxel_reduce_backward(Tensor grad_output, Tensor indices, Tensor record, int mode) -> Tensor",
    _fake_backward,
    backward=refuse_double_backward,
)
