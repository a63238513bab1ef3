from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops._operator import define_operator


def anchor_response_flags(
    boxes: Tensor, featmap_size: int | Sequence[int], stride: int | Sequence[int], num_base_anchors: int
) -> Tensor:
    """Flags the anchors of every cell that holds the centre of a box, as YOLO's target assignment does.

    A box's cell is `floor((x1 + x2) / 2 / stride[0])` across and `floor((y1 + y2) / 2 / stride[1])` down,
    in float32 (float64 for float64 boxes). So a centre on a border belongs to the higher cell.
    A centre that is off the map or NaN sets no flag.

    Args:
        boxes: `[N, 4]`, floating point: x1, y1, x2, y2 in pixels.
        featmap_size: `(H, W)` in cells, or one number for both.
        stride: `(x, y)` in pixels per cell, each at least 1, or one number for both. Note that x is first.
        num_base_anchors: A, the anchors per cell.

    Returns:
        `[H * W * A]` uint8, 1 at `(row * W + column) * A + anchor`. It has no gradient.

    Example:
        >>> anchor_response_flags(torch.tensor([[8.0, 0, 16, 12]]), (2, 3), (8, 4), 2).tolist()
        [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0]
    """
    flags: Tensor = _op(boxes, repeated(featmap_size, 2), repeated(stride, 2), num_base_anchors)
    return flags


def _fake(boxes: Tensor, featmap_size: list[int], stride: list[int], num_base_anchors: int) -> Tensor:
    height, width = featmap_size
    return boxes.new_empty(height * width * num_base_anchors, dtype=torch.uint8)


_op = define_operator(
    "anchor_response_flags(Tensor boxes, SymInt[] featmap_size, SymInt[] stride, SymInt num_base_anchors)"
    " -> Tensor",
    _fake,
)
