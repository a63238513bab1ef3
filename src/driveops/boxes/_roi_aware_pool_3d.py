from collections.abc import Sequence
from typing import Any

from torch import Tensor

from driveops._arguments import REDUCTIONS, choice, limit, repeated
from driveops._gradients import no_gradients, refuse_second_order, save_inputs
from driveops._operator import define_operator


def roi_aware_pool_3d(
    features: Tensor,
    points: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    *,
    mode: str = "max",
    max_points: int | None = None,
) -> Tensor:
    """Cuts each box into cells, and reduces the features of the points in each cell, as Part-A2 does.

    A box holds the points of `points_in_boxes_mask`, and a point between two cells is in the higher. A cell
    without points gives 0. A maximum is NaN if one of its values is, and its gradient goes to the first point
    that has it. Results are repeatable.

    Args:
        features: `[B, N, C]`, floating point.
        points: `[B, N, 3]`, floating point.
        boxes: `[B, M, 7]`, floating point: x, y and z of the centre, length, width, height, angle.
        output_size: `(X, Y, Z)` cells along length, width and height, or one number for all; at most 1024
            each.
        mode: `"max"` or `"mean"`.
        max_points: a cell takes only its first so many points. None or -1 for no limit.

    Returns:
        `[B, M, X, Y, Z, C]`, with the dtype of `features`. Differentiable once, in `features`.
        Points and boxes are treated as constants.

    Example:
        >>> import torch
        >>> points = torch.tensor([[[-1.5, 0, 0], [-1.2, 0, 0], [1.5, 0, 0]]])
        >>> box = torch.tensor([[[0.0, 0, 0, 4, 1, 1, 0]]])
        >>> features = torch.tensor([[[1.0], [2], [-4]]])
        >>> roi_aware_pool_3d(features, points, box, (3, 1, 1), mode="mean").flatten().tolist()
        [1.5, 0.0, -4.0]
    """
    number = choice("roi_aware_pool_3d", "mode", mode, REDUCTIONS)
    pooled: Tensor = _forward(
        features, points, boxes, repeated(output_size, 3), number, limit(max_points), False, False
    )
    return pooled


def _fake(features: Tensor, points: Tensor, boxes: Tensor, output_size: list[int], *options: int) -> Tensor:
    return features.new_empty(*boxes.shape[:2], *output_size, features.shape[2])


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    needed = ctx.needs_input_grad[0]
    return _backward(grad_output, *ctx.saved_tensors, *ctx.options) if needed else None, *no_gradients(ctx)[
        1:
    ]


def _fake_backward(grad_output: Tensor, features: Tensor, *others: Any) -> Tensor:
    return features.new_empty(features.shape)


# `open_sides` leaves out the points on the four upright faces, and `from_bottom` is that of
# `points_in_boxes`. Only `compat` sets them.
_INPUTS = (
    "Tensor features, Tensor points, Tensor boxes, SymInt[] output_size, "
    "int mode, SymInt max_points, bool open_sides, bool from_bottom=False"
)
_forward = define_operator(f"roi_aware_pool_3d({_INPUTS}) -> Tensor", _fake, save_inputs(3), _differentiate)
_backward = define_operator(
    f"_roi_aware_pool_3d_backward(Tensor grad_output, {_INPUTS}) -> Tensor",
    _fake_backward,
    backward=refuse_second_order,
)
