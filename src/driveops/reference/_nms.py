from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.reference._box_iou import box_iou_rotated


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    return _greedy(box_iou_rotated, boxes, scores, iou_threshold, labels, max_count, padded)


def nms_cxcywh(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    return _greedy(_axis_aligned_iou, boxes, scores, iou_threshold, labels, max_count, padded)


def nms_bev(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    return nms_rotated(
        boxes[:, [0, 1, 3, 4, 6]], scores, iou_threshold, labels=labels, max_count=max_count, padded=padded
    )


def _axis_aligned_iou(box: Tensor, others: Tensor) -> Tensor:
    offsets, half, other_half = others[:, :2] - box[:, :2], box[:, 2:] / 2, others[:, 2:] / 2
    common = (
        (torch.minimum(half, offsets + other_half) - torch.maximum(-half, offsets - other_half))
        .relu()
        .prod(dim=1)
    )
    return (common / (box[:, 2:].prod() + others[:, 2:].prod(dim=1) - common))[None]


def _greedy(
    iou: Callable[[Tensor, Tensor], Tensor],
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None,
    max_count: int | None,
    padded: bool,
) -> Tensor:
    order = scores.neg().argsort(stable=True)  # NaN sorts last
    limit = len(boxes) if max_count is None or max_count == -1 else max_count
    kept: list[Tensor] = []
    while len(order) and len(kept) < limit:
        best, order = order[:1], order[1:]
        kept.append(best)
        suppressed = iou(boxes[best], boxes[order])[0] > iou_threshold
        order = order[~(suppressed if labels is None else suppressed & (labels[order] == labels[best]))]
    indices = torch.cat([order[:0], *kept])
    return F.pad(indices, (0, limit - len(indices)), value=-1) if padded else indices
