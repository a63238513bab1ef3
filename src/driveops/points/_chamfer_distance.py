import math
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


def chamfer_distance(
    points: Tensor,
    targets: Tensor,
    *,
    point_counts: Tensor | None = None,
    target_counts: Tensor | None = None,
) -> Tensor:
    """The mean squared distance from each cloud to its target and back, as in point cloud forecasting.

    Both searches are those of `knn`, with its arithmetic, ties and cost, and no table of all pairs is made.
    Use `knn` itself for each point's own distance. A row that is not finite is padding: it is in no mean and
    gets no gradient. The mean of no rows is 0, and that of rows without a neighbour is infinite.

    On CUDA the gradients use atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        points: `[B, N, D]`, or `[N, D]` for stacked clouds or a single one. Floating point, with any number
            of columns.
        targets: `[B, M, D]` or `[M, D]`, like `points`.
        point_counts, target_counts: `[B]` each, int32 or int64: the sizes of stacked clouds.

    Returns:
        `[B, 2]`, or `[2]` for single clouds, with the dtype of `points`: from the points to their nearest
        targets, and from the targets to their nearest points. The Chamfer distance is the sum of the two.
        float16 overflows from distances of 256. Differentiable once, in `points` and `targets`.

    Raises:
        ValueError: if counts are negative or have another sum. On CUDA the result is NaN instead, and the
            gradients are 0.

    Example:
        >>> points, targets = torch.tensor([[0.0, 0], [3, 0]]), torch.tensor([[1.0, 0]])
        >>> chamfer_distance(points, targets).tolist()
        [2.5, 1.0]
    """
    distances: Tensor = _op(points, targets, point_counts, target_counts)[0]
    return distances


@export_to_grad
def chamfer_distance_with_argmax(
    points: Tensor,
    targets: Tensor,
    *,
    point_counts: Tensor | None = None,
    target_counts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`chamfer_distance`, and the `argmax` for its backward pass.

    That is int64, with one axis: the nearest target of every point, and then the nearest point of every
    target, as `knn` numbers them.
    """
    distances, argmax = _op(points, targets, point_counts, target_counts)
    return distances, argmax


@export_to_grad
def chamfer_distance_backward(
    grad_output: Tensor,
    points: Tensor,
    targets: Tensor,
    argmax: Tensor,
    *,
    point_counts: Tensor | None = None,
    target_counts: Tensor | None = None,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `chamfer_distance`, from `grad_output` `[B, 2]` or `[2]`.

    Returns:
        The gradients of `points` and of `targets`.
    """
    needs = checked_mask("chamfer_distance_backward", output_mask, 2)
    argmax = required("chamfer_distance_backward", "argmax", argmax)
    return _gradients(grad_output, (points, targets, point_counts, target_counts, argmax), needs)


def _gradients(grad_output: Tensor, saved: Sequence[Tensor | None], needs: Sequence[bool]) -> Gradients:
    gradients = _backward_op(grad_output, *saved, *needs, torch.are_deterministic_algorithms_enabled())
    return only_needed(gradients, needs)


def _fake(points: Tensor, targets: Tensor, counts: Tensor | None, unused: Any) -> tuple[Tensor, Tensor]:
    batch = points.shape[:-2] if counts is None else counts.shape
    num_rows = math.prod(points.shape[:-1]) + math.prod(targets.shape[:-1])
    return points.new_empty((*batch, 2)), points.new_empty(num_rows, dtype=torch.int64)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs, output[1])


def _backward(ctx: Any, grad_output: Tensor | None, unused: Tensor) -> Gradients:
    if grad_output is None:
        return no_gradients(ctx)
    return *_gradients(grad_output, ctx.saved_tensors, ctx.needs_input_grad[:2]), None, None


def _fake_backward(grad_output: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, others[:2], others[5:7]))


_INPUTS = "Tensor points, Tensor targets, Tensor? point_counts, Tensor? target_counts"
_op = define_operator(f"chamfer_distance({_INPUTS}) -> (Tensor, Tensor)", _fake, _setup_context, _backward)
_backward_op = define_operator(
    f"_chamfer_distance_backward(Tensor grad_output, {_INPUTS}, Tensor argmax, bool needs_points, "
    "bool needs_targets, bool deterministic) -> (Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
