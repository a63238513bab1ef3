from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.reference._box_iou import box_iou_rotated

# From the indices of a kept box, [1], and of others, [M], to which of those it suppresses.
_Suppresses = Callable[[Tensor, Tensor], Tensor]


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    return _greedy(_iou_above(iou_threshold, box_iou_rotated, boxes), scores, labels, max_count, padded)


def nms_cxcywh(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    return _greedy(_iou_above(iou_threshold, _axis_aligned_iou, boxes), scores, labels, max_count, padded)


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


def nms_circle(
    centers: Tensor,
    scores: Tensor,
    radius: float | Tensor,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    if centers.ndim == 3:
        length = centers.shape[1] if max_count is None or max_count == -1 else max_count
        kept = scores.new_empty(len(centers), length, dtype=torch.int64)
        for sample, arguments in enumerate(zip(centers, scores, strict=True)):
            own = None if labels is None else labels[sample]
            kept[sample] = nms_circle(*arguments, radius, labels=own, max_count=length, padded=True)
        return kept

    def is_within(best: Tensor, others: Tensor) -> Tensor:
        reach = radius[labels[best]].double() if isinstance(radius, Tensor) and labels is not None else radius
        squared = (centers[others] - centers[best]).square().sum(dim=1).double()
        return (squared <= reach * reach) & squared.isfinite()

    return _greedy(is_within, scores, labels, max_count, padded)


def _axis_aligned_iou(box: Tensor, others: Tensor) -> Tensor:
    offsets, half, other_half = others[:, :2] - box[:, :2], box[:, 2:] / 2, others[:, 2:] / 2
    common = (
        (torch.minimum(half, offsets + other_half) - torch.maximum(-half, offsets - other_half))
        .relu()
        .prod(dim=1)
    )
    return (common / (box[:, 2:].prod() + others[:, 2:].prod(dim=1) - common))[None]


def _iou_above(threshold: float, iou: Callable[[Tensor, Tensor], Tensor], boxes: Tensor) -> _Suppresses:
    return lambda best, others: iou(boxes[best], boxes[others])[0] > threshold


def _greedy(
    suppresses: _Suppresses,
    scores: Tensor,
    labels: Tensor | None,
    max_count: int | None,
    padded: bool,
) -> Tensor:
    order = scores.neg().argsort(stable=True)  # NaN sorts last
    limit = len(scores) if max_count is None or max_count == -1 else max_count
    kept: list[Tensor] = []
    while len(order) and len(kept) < limit:
        best, order = order[:1], order[1:]
        kept.append(best)
        suppressed = suppresses(best, order)
        order = order[~(suppressed if labels is None else suppressed & (labels[order] == labels[best]))]
    indices = torch.cat([order[:0], *kept])
    return F.pad(indices, (0, limit - len(indices)), value=-1) if padded else indices
