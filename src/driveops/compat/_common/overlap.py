"""Overlaps of rotated boxes in the layouts, units and directions of mmcv and mx_driving."""

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import require_columns
from driveops.interop import needs_float64, to_float64_device

# For each format, the columns of x, y, the two sizes or the second corner, and the angle.
FORMATS = {
    "xyxyr": (0, 1, 2, 3, 4),
    "xywhr": (0, 1, 2, 3, 4),
    "xyzxyzr": (0, 1, 3, 4, 6),
    "xyzwhdr": (0, 1, 3, 4, 6),
}


def as_native(
    operator: str, boxes: Tensor, layout: str, degrees: bool = False, clockwise: bool = True
) -> Tensor:
    """In float64, so that corners become a centre and sizes without rounding.

    They are on the CPU if their device may lack float64.
    """
    require_columns(operator, "boxes", boxes, FORMATS[layout][-1] + 1)
    (boxes,) = to_float64_device(boxes)
    x, y, width, height, angle = (boxes[..., column].double() for column in FORMATS[layout])
    if "w" not in layout:
        x, y, width, height = (x + width) / 2, (y + height) / 2, width - x, height - y
    angle = angle.deg2rad() if degrees else angle
    return torch.stack([x, y, width, height, angle if clockwise else -angle], dim=-1)


@needs_float64
def going_round(operator: str, quadrilaterals: Tensor) -> Tensor:
    """`[N, 8]` with the corners reordered where two sides cross, as when they are listed row by row.

    The outline is then their convex hull. A concave quadrilateral stays as it is. The kernel does the same
    for sides that cross, but not for sides that only touch, as with three corners on a line.
    """
    require_columns(operator, "boxes", quadrilaterals, 8)
    first, second, third, fourth = quadrilaterals.detach().chunk(4, dim=-1)

    def side(start: Tensor, end: Tensor, point: Tensor) -> Tensor:
        along, to_point = end.double() - start, point.double() - start
        return (along[..., :1] * to_point[..., 1:] - along[..., 1:] * to_point[..., :1]).sign()

    # The turn at each corner. Two sides cross if the turns at the ends of each are opposite.
    at_first, at_second = side(fourth, first, second), side(first, second, third)
    at_third, at_fourth = side(second, third, fourth), side(third, fourth, first)
    crosses_first = (at_first * at_second <= 0) & (at_third * at_fourth <= 0)
    crosses_second = (at_second * at_third <= 0) & (at_fourth * at_first <= 0)
    return torch.cat([first, third, second, fourth], dim=-1).where(
        crosses_first, torch.cat([first, second, fourth, third], dim=-1).where(crosses_second, quadrilaterals)
    )


@needs_float64
def overlap(
    operator: str,
    first: Tensor,
    second: Tensor,
    layout: str,
    mode: str,
    aligned: bool = False,
    degrees: bool = False,
    clockwise: bool = True,
) -> Tensor:
    boxes1, boxes2 = (as_native(operator, boxes, layout, degrees, clockwise) for boxes in (first, second))
    overlaps = driveops.box_iou_rotated(boxes1, boxes2, mode=mode, paired=bool(aligned))
    return overlaps.to(first.device, first.dtype)


@torch.no_grad()
def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Areas `[M, N]`. Five columns are x1, y1, x2, y2 and an angle away from +y; seven are a 3-D box.

    Other column counts raise. There is no margin around corners, where mx_driving has 1e-5.
    """
    if boxes_a.shape[-1:] == (5,):
        return overlap("boxes_overlap_bev", boxes_a, boxes_b, "xyxyr", "intersection", clockwise=False)
    return overlap("boxes_overlap_bev", boxes_a, boxes_b, "xyzwhdr", "intersection")
