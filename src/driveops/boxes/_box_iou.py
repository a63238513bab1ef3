from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import choice
from driveops._gradients import (
    Gradients,
    checked_mask,
    export_to_grad,
    fake_gradient,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import CALLS, define_operator

_MODES = ("iou", "iof", "intersection")


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False) -> Tensor:
    """IoU of rotated rectangles, for target assignment and IoU losses.

    Boxes that only touch give 0, as does one with a side of 0 or less. One that is not finite gives NaN.

    The geometry is float64 for every dtype. It has no absolute tolerance, so neither unit nor origin matters.
    With shared edges, and for tiny, thin and far-off boxes, IoU is within 1e-7 of exact arithmetic. Its
    precision ends where the longest side of a pair is about 1e10 times the shortest.

    On a GPU with slow float64, float32 and half input is computed in pairs of float32 (about 45 bits) with an
    error bound. Only slivers and boxes that barely touch fall back to float64: about 0.04% of close pairs in
    the tests' random scenes, or 0.08% for quadrilaterals. IoU is then within 4.5e-8 of float64's, and 0 for
    the same pairs. Each edge's term of a gradient is within about 5e-7 of a whole edge's. Results and
    gradients are deterministic on every device.

    Boxes that do not overlap get no gradient. Where edges coincide, it is the mean of the gradients on either
    side, which is 0 for a perfect match. A pair whose incoming gradient is 0 adds nothing, even if it is NaN.

    Args:
        boxes1: `[M, 5]`, floating point: x and y of the centre, width, height, and the angle in radians by
            which the width axis is rotated from +x towards +y.
        boxes2: `[N, 5]`, likewise.
        mode: `"iou"` for intersection over union, `"iof"` for intersection over the area of the box of
            `boxes1`, or `"intersection"` for that area itself, which can overflow float16.
        paired: if true, N is M, and row i is compared only with row i, as a loss needs.

    Returns:
        `[M, N]`, or `[M]` if paired, in the wider of the two dtypes. Differentiable once, in both tensors.

    Example:
        >>> boxes = torch.tensor([[10.0, 5, 4, 2, 0.3], [10, 5, 2, 2, 0.3], [20, 5, 4, 2, 0]])
        >>> box_iou_rotated(boxes[:1], boxes).tolist()
        [[1.0, 0.5, 0.0]]
    """
    overlaps: Tensor = _rotated_op(boxes1, boxes2, choice("box_iou_rotated", "mode", mode, _MODES), paired)
    return overlaps


def box_iou_3d(boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False) -> Tensor:
    """IoU by volume of 3-D boxes that are rotated about z.

    Results, accuracy and gradients are as in `box_iou_rotated`.
    `1 - box_iou_3d(predicted, target, paired=True)` is a loss.

    Args:
        boxes1: `[M, 7]`, floating point: x, y and z of the centre, length, width, height, and the angle in
            radians by which the length axis is rotated from +x towards +y.
        boxes2: `[N, 7]`, likewise.
        mode: `"iou"`, `"iof"` or `"intersection"`.
        paired: if true, N is M, and row i is compared only with row i.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 1], [0, 0, 1.5, 4, 2, 2, 1]])
        >>> box_iou_3d(boxes[:1], boxes, mode="intersection").tolist()
        [[16.0, 4.0]]
    """
    overlaps: Tensor = _3d_op(boxes1, boxes2, choice("box_iou_3d", "mode", mode, _MODES), paired)
    return overlaps


def box_iou_quadrilateral(
    boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False
) -> Tensor:
    """IoU of quadrilaterals, convex or concave.

    Results, accuracy and gradients are as in `box_iou_rotated`.

    A triangle repeats a corner. Where two sides would cross, as for a rectangle's corners row by row, the
    convex hull is taken: it is the only quadrilateral with those corners.

    Args:
        boxes1: `[M, 8]`, floating point: x and y of four corners, going round either way.
        boxes2: `[N, 8]`, likewise.
        mode: `"iou"`, `"iof"` or `"intersection"`.
        paired: if true, N is M, and row i is compared only with row i.

    Example:
        >>> trapezium, square = torch.tensor([[[0.0, 0, 4, 0, 3, 2, 1, 2]], [[0, 0, 0, 2, 2, 2, 2, 0]]])
        >>> box_iou_quadrilateral(square, trapezium, mode="iof").tolist()
        [[0.75]]
    """
    number = choice("box_iou_quadrilateral", "mode", mode, _MODES)
    overlaps: Tensor = _quadrilateral_op(boxes1, boxes2, number, paired)
    return overlaps


@export_to_grad
def box_iou_rotated_backward(
    grad_output: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    *,
    mode: str = "iou",
    paired: bool = False,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `box_iou_rotated`, from `grad_output` `[M, N]`, or `[M]` if paired.

    Returns:
        The gradients of `boxes1`, `[M, 5]`, and of `boxes2`, `[N, 5]`.
    """
    return _gradients("box_iou_rotated_backward", (grad_output, boxes1, boxes2), mode, paired, output_mask)


@export_to_grad
def box_iou_3d_backward(
    grad_output: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    *,
    mode: str = "iou",
    paired: bool = False,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `box_iou_3d`, from `grad_output` `[M, N]`, or `[M]` if paired.

    Returns:
        The gradients of `boxes1`, `[M, 7]`, and of `boxes2`, `[N, 7]`.
    """
    return _gradients("box_iou_3d_backward", (grad_output, boxes1, boxes2), mode, paired, output_mask)


@export_to_grad
def box_iou_quadrilateral_backward(
    grad_output: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    *,
    mode: str = "iou",
    paired: bool = False,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `box_iou_quadrilateral`, from `grad_output` `[M, N]`, or `[M]` if paired.

    Returns:
        The gradients of `boxes1`, `[M, 8]`, and of `boxes2`, `[N, 8]`.
    """
    return _gradients(
        "box_iou_quadrilateral_backward", (grad_output, boxes1, boxes2), mode, paired, output_mask
    )


def _gradients(
    name: str, tensors: tuple[Tensor, ...], mode: str, paired: bool, output_mask: Sequence[bool]
) -> Gradients:
    needs = checked_mask(name, output_mask, 2)
    return only_needed(CALLS[f"_{name}"](*tensors, choice(name, "mode", mode, _MODES), paired, *needs), needs)


def _fake(boxes1: Tensor, boxes2: Tensor, mode: int, paired: bool) -> Tensor:
    shape = boxes1.shape[:1] if paired else (boxes1.shape[0], boxes2.shape[0])
    return boxes1.new_empty(shape, dtype=torch.promote_types(boxes1.dtype, boxes2.dtype))


def _fake_backward(grad_output: Tensor, boxes1: Tensor, boxes2: Tensor, *options: bool) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, (boxes1, boxes2), options[-2:]))


def _define(name: str) -> Callable[..., Any]:
    inputs = "Tensor boxes1, Tensor boxes2, int mode, bool paired"
    backward_name = f"_{name}_backward"
    define_operator(
        f"{backward_name}(Tensor grad_output, {inputs}, bool needs_boxes1, bool needs_boxes2)"
        " -> (Tensor, Tensor)",
        _fake_backward,
        backward=refuse_double_backward,
    )

    def backward(ctx: Any, grad_output: Tensor) -> Gradients:
        needs = ctx.needs_input_grad[:2]
        gradients = CALLS[backward_name](grad_output, *ctx.saved_tensors, *ctx.options, *needs)
        return *only_needed(gradients, needs), None, None

    return define_operator(f"{name}({inputs}) -> Tensor", _fake, save_inputs(2), backward)


_rotated_op = _define("box_iou_rotated")
_3d_op = _define("box_iou_3d")
_quadrilateral_op = _define("box_iou_quadrilateral")
