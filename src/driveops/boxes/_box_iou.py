from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import choice
from driveops._gradients import fake_gradient, only_needed, refuse_second_order, save_inputs
from driveops._operator import CALLS, define_operator

_MODES = ("iou", "iof", "intersection")


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False) -> Tensor:
    """How much rotated rectangles overlap.

    The geometry is float64 for every dtype, and as exact where edges coincide as anywhere else. Boxes that
    only touch give 0, as does one with a side of 0 or less. One that is not finite gives NaN. Results are
    repeatable.

    Args:
        boxes1: `[M, 5]`, floating point: x and y of the centre, width, height, and the angle in radians by
            which the width axis is turned from +x towards +y.
        boxes2: `[N, 5]`, likewise.
        mode: `"iou"` for intersection over union, `"iof"` for intersection over the area of the box of
            `boxes1`, or `"intersection"` for that area itself.
        paired: if true, N is M, and each row meets only the same row.

    Returns:
        `[M, N]`, or `[M]` if paired, in the wider of the two dtypes. Differentiable once, in both tensors.
        Where edges of overlapping boxes coincide, the gradient is the mean of those on either side.

    Example:
        >>> boxes = torch.tensor([[10.0, 5, 4, 2, 0.3], [10, 5, 2, 2, 0.3], [20, 5, 4, 2, 0]])
        >>> box_iou_rotated(boxes[:1], boxes).tolist()
        [[1.0, 0.5, 0.0]]
    """
    overlaps: Tensor = _rotated(boxes1, boxes2, choice("box_iou_rotated", "mode", mode, _MODES), paired)
    return overlaps


def box_iou_3d(boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False) -> Tensor:
    """`box_iou_rotated` by volume, for 3-D boxes that are turned about z.

    Args:
        boxes1: `[M, 7]`, floating point: x, y and z of the centre, length, width, height, and the angle in
            radians by which the length axis is turned from +x towards +y.
        boxes2: `[N, 7]`, likewise.
        mode: `"iou"`, `"iof"` or `"intersection"`.
        paired: if true, N is M, and each row meets only the same row.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 1], [0, 0, 1.5, 4, 2, 2, 1]])
        >>> box_iou_3d(boxes[:1], boxes, mode="intersection").tolist()
        [[16.0, 4.0]]
    """
    overlaps: Tensor = _cuboid(boxes1, boxes2, choice("box_iou_3d", "mode", mode, _MODES), paired)
    return overlaps


def box_iou_quadrilateral(
    boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False
) -> Tensor:
    """`box_iou_rotated` for quadrilaterals, convex or concave.

    A triangle repeats a corner. Where two sides would cross, as for a rectangle's corners row by row, the
    corners are those of one quadrilateral only, which is convex. That one is taken.

    Args:
        boxes1: `[M, 8]`, floating point: x and y of four corners, going round either way.
        boxes2: `[N, 8]`, likewise.
        mode: `"iou"`, `"iof"` or `"intersection"`.
        paired: if true, N is M, and each row meets only the same row.

    Example:
        >>> trapezium, square = torch.tensor([[[0.0, 0, 4, 0, 3, 2, 1, 2]], [[0, 0, 0, 2, 2, 2, 2, 0]]])
        >>> box_iou_quadrilateral(square, trapezium, mode="iof").tolist()
        [[0.75]]
    """
    number = choice("box_iou_quadrilateral", "mode", mode, _MODES)
    overlaps: Tensor = _quadrilateral(boxes1, boxes2, number, paired)
    return overlaps


def _fake(boxes1: Tensor, boxes2: Tensor, mode: int, paired: bool) -> Tensor:
    shape = boxes1.shape[:1] if paired else (boxes1.shape[0], boxes2.shape[0])
    return boxes1.new_empty(shape, dtype=torch.promote_types(boxes1.dtype, boxes2.dtype))


def _fake_backward(grad_output: Tensor, boxes1: Tensor, boxes2: Tensor, *options: bool) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, (boxes1, boxes2), options[-2:]))


def _define(name: str) -> Callable[..., Any]:
    inputs = "Tensor boxes1, Tensor boxes2, int mode, bool paired"
    backward = f"_{name}_backward"
    define_operator(
        f"{backward}(Tensor grad_output, {inputs}, bool needs_boxes1, bool needs_boxes2) -> (Tensor, Tensor)",
        _fake_backward,
        backward=refuse_second_order,
    )

    def differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[:2]
        return (
            *only_needed(CALLS[backward](grad_output, *ctx.saved_tensors, *ctx.options, *needs), needs),
            None,
            None,
        )

    return define_operator(f"{name}({inputs}) -> Tensor", _fake, save_inputs(2), differentiate)


_rotated, _cuboid, _quadrilateral = map(_define, ("box_iou_rotated", "box_iou_3d", "box_iou_quadrilateral"))
