from collections.abc import Sequence
from typing import Any

from torch import Tensor

from driveops._arguments import REDUCTIONS, choice, limit, repeated
from driveops._gradients import (
    Gradients,
    check_tensors,
    export_to_grad,
    no_gradients,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import define_operator


def roi_aware_pool_3d(
    features: Tensor,
    points: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    *,
    mode: str = "max",
    max_points: int | None = None,
    from_bottom: bool = False,
    open_sides: bool = False,
) -> Tensor:
    """Cuts each box into cells, and pools the features of the points in each cell, as in Part-A2.

    A box holds the points of `points_in_boxes_mask`, and a point between two cells is in the higher. A cell
    without points gives 0. A maximum is NaN if one of its values is, and its gradient goes to the first point
    that has it. Results and gradients are deterministic on every device.

    Args:
        features: `[B, N, C]`, floating point.
        points: `[B, N, 3]`, floating point. N is under 2^31.
        boxes: `[B, M, 7]`, floating point: x, y and z of the centre, length, width, height, angle.
        output_size: `(X, Y, Z)` cells along length, width and height, or one number for all; at most 1024
            each.
        mode: `"max"` or `"mean"`.
        max_points: a cell takes only its first so many points. None or -1 for no limit.
        from_bottom: as in `points_in_boxes`. A box with a height of 0 has its points in its lowest cells.
        open_sides: if true, points on the four upright faces are outside, as in mmcv.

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
    pooled: Tensor = _op(
        features, points, boxes, repeated(output_size, 3), number, limit(max_points), open_sides, from_bottom
    )
    return pooled


@export_to_grad
def roi_aware_pool_3d_backward(
    grad_output: Tensor,
    features: Tensor,
    points: Tensor,
    boxes: Tensor,
    *,
    mode: str = "max",
    max_points: int | None = None,
    from_bottom: bool = False,
    open_sides: bool = False,
) -> Tensor:
    """The gradient of `roi_aware_pool_3d`: `[B, N, C]`, from `grad_output` `[B, M, X, Y, Z, C]`.

    It takes no argmax. The kernel finds each cell's points again, and their maximum from `features`.
    """
    name = "roi_aware_pool_3d_backward"
    check_tensors(name, grad_output=grad_output)
    if grad_output.ndim != 6:
        raise ValueError(f"{name}: grad_output must be [B, M, X, Y, Z, C], got {list(grad_output.shape)}")
    options = choice(name, "mode", mode, REDUCTIONS), limit(max_points), open_sides, from_bottom
    grad_features: Tensor = _backward_op(
        grad_output, features, points, boxes, grad_output.shape[2:5], *options
    )
    return grad_features


def _fake(features: Tensor, points: Tensor, boxes: Tensor, output_size: list[int], *options: int) -> Tensor:
    return features.new_empty(*boxes.shape[:2], *output_size, features.shape[2])


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    if not ctx.needs_input_grad[0]:
        return no_gradients(ctx)
    return _backward_op(grad_output, *ctx.saved_tensors, *ctx.options), *no_gradients(ctx)[1:]


def _fake_backward(grad_output: Tensor, features: Tensor, *others: Any) -> Tensor:
    return features.new_empty(features.shape)


_INPUTS = (
    "Tensor features, Tensor points, Tensor boxes, SymInt[] output_size, "
    "int mode, SymInt max_points, bool open_sides, bool from_bottom=False"
)
_op = define_operator(f"roi_aware_pool_3d({_INPUTS}) -> Tensor", _fake, save_inputs(3), _backward)
_backward_op = define_operator(
    f"_roi_aware_pool_3d_backward(Tensor grad_output, {_INPUTS}) -> Tensor",
    _fake_backward,
    backward=refuse_double_backward,
)
