from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import limit
from driveops._operator import define_operator


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    """Non-maximum suppression of rotated rectangles.

    Boxes are visited by descending score, ties by ascending index, and NaN scores last. Each is kept unless
    its float64 IoU with a box already kept is above the threshold; equal is not above. A box that is empty
    or not finite overlaps nothing, and so is kept.

    On the CPU, time is near linear in N unless many kept boxes overlap one another. Above a threshold of 0.5,
    only those with close centres count. On CUDA, time grows with N times the number kept. CUDA decides in
    float32 with an error bound, and falls back to float64 near the threshold, so it keeps the same boxes.

    Args:
        boxes: `[N, 5]`, floating point: x and y of the centre, width, height, angle in radians from +x
            towards +y. N is under 2^31.
        scores: `[N]`, floating point.
        iou_threshold: at least 0. From 1 on, all boxes are kept, at the cost of a sort.
        labels: `[N]`, int32 or int64. Boxes with different labels do not suppress each other, so labels can
            also keep the samples of a batch apart.
        max_count: stops when so many are kept. None or -1 for no limit.
        padded: if true, the result is padded with -1 to `max_count`, or else to N. Its size is then static,
            so the call does not synchronize with a GPU, and works in a CUDA graph and under `vmap`.

    Returns:
        The int64 indices of the kept boxes, by descending score.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 4, 2, 0.3], [0.2, 0, 4, 2, 0.3], [9, 0, 4, 2, 0]])
        >>> nms_rotated(boxes, torch.tensor([0.5, 0.9, 0.1]), 0.5).tolist()
        [1, 2]
    """
    return _select(_rotated_op, boxes, scores, iou_threshold, labels, max_count, padded)


def nms_cxcywh(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    """Non-maximum suppression of axis-aligned boxes.

    `boxes` is `[N, 4]`: x and y of the centre, width and height. The name gives the layout, because no check
    can tell it from two corners. All else is as in `nms_rotated`.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 4, 2], [1, 0, 4, 2], [1, 0, 4, 2]])
        >>> nms_cxcywh(boxes, torch.ones(3), 0.5, labels=torch.tensor([7, 7, 2]), padded=True).tolist()
        [0, 2, -1]
    """
    return _select(_cxcywh_op, boxes, scores, iou_threshold, labels, max_count, padded)


def nms_bev(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    """Non-maximum suppression of 3-D boxes in bird's-eye view.

    `boxes` is `[N, 7]`: x, y, z, length, width, height, angle. z and the height are ignored. All else is as
    in `nms_rotated`.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0.3], [0, 0, 9, 4, 2, 1, 0.3]])
        >>> nms_bev(boxes, torch.tensor([0.5, 0.9]), 0.5).tolist()
        [1]
    """
    return _select(_bev_op, boxes, scores, iou_threshold, labels, max_count, padded)


def _select(
    operator: Callable[..., Tensor],
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None,
    max_count: int | None,
    padded: bool,
) -> Tensor:
    kept = operator(boxes, scores, iou_threshold, labels, limit(max_count), padded)
    return kept if padded else kept.masked_select(kept >= 0)


def _fake(
    boxes: Tensor, scores: Tensor, threshold: float, labels: Any, max_count: int, padded: bool
) -> Tensor:
    size = (
        boxes.shape[0] if max_count < 0 else max_count if padded else torch.sym_min(boxes.shape[0], max_count)
    )
    return boxes.new_empty(size, dtype=torch.int64)


# Each result ends in -1s. `padded` only says whether it may be longer than there are boxes.
_INPUTS = "Tensor boxes, Tensor scores, float iou_threshold, Tensor? labels, SymInt max_count, bool padded"
_rotated_op, _cxcywh_op, _bev_op = (
    define_operator(f"{name}({_INPUTS}) -> Tensor", _fake)
    for name in ("nms_rotated", "nms_cxcywh", "nms_bev")
)
