from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import as_floats
from driveops._operator import define_operator


def assign_anchors(
    anchors: Tensor,
    boxes: Tensor,
    anchor_classes: Tensor | None = None,
    box_classes: Tensor | None = None,
    *,
    positive_iou: float | Sequence[float] = 0.6,
    negative_iou: float | Sequence[float] = 0.45,
    min_iou: float | Sequence[float] = 0.0,
    steal: bool = False,
) -> Tensor:
    """Gives each anchor the box that it should learn, as SECOND and PointPillars do.

    Anchors and boxes are turned to the nearest multiple of 90 degrees, and compared by their IoU from above.
    An anchor takes its best box, the first among equals, if their IoU reaches `positive_iou`. A box also
    forces its best anchors of each class, with all their ties, to be positive. `anchor_residuals` then gives
    the regression targets.

    The IoU is computed in float32 for every dtype, and rounds as in mmdetection3d and OpenPCDet. A box whose
    length or width is 0 or less overlaps nothing, so rows of zeros can pad the boxes. The same holds if its
    x, y, length, width or angle is not finite.

    No matrix of anchors by boxes is stored. Time grows with A times M, but most pairs are skipped in bulk if
    consecutive anchors lie close together, as those of a grid do.

    Args:
        anchors: `[A, 7]`, floating point: x, y, z, length, width, height, angle. All samples share them.
        boxes: `[B, M, 7]`, floating point.
        anchor_classes: `[A]`, int32 or int64, from 0 to K - 1. Each class has its own thresholds. Another
            value is an error on the CPU, and gives -2 on CUDA. Without them, all anchors have class 0.
        box_classes: `[B, M]`, int32 or int64. A box then meets only the anchors of its class, and one of
            class -1 meets none. Without them, every box meets every anchor.
        positive_iou: above 0. With `anchor_classes` it must be K numbers, one for each class; at most 64.
        negative_iou: above 0; one number or K. An anchor without a box is background if its best IoU is
            lower, and is otherwise ignored.
        min_iou: one number or K. A box forces anchors only if their IoU reaches it, and is not 0.
            Above 1, nothing is forced.
        steal: if true, a forced anchor takes the last box that forces it, as in mmdetection3d. Otherwise it
            takes its own best box, as in OpenPCDet.

    Returns:
        `[B, A]` int64: the index of the anchor's box, -1 for background, or -2 for an anchor to ignore.

    Example:
        >>> anchors = torch.tensor([[x, 0, 0, 4, 2, 1, 0] for x in (0.0, 1.25, 3, 20)])
        >>> boxes = torch.tensor([[[0.0, 0, 0, 4, 2, 1, 0], [20, 0, 0, 1, 1, 1, 0]]])
        >>> assign_anchors(anchors, boxes).tolist()
        [[0, -2, -1, 1]]
    """
    positive = _per_class(positive_iou, 1)
    if anchor_classes is not None and _is_single(positive_iou):
        raise ValueError(
            "assign_anchors: positive_iou must be a number for each class if there are anchor_classes, "
            f"got {positive_iou!r}"
        )
    others = (_per_class(each, len(positive)) for each in (negative_iou, min_iou))
    matches: Tensor = _op(anchors, boxes, anchor_classes, box_classes, positive, *others, steal)
    return matches


def _is_single(threshold: Any) -> bool:
    """torch 2.10 cannot compile a look at the attributes of a symbolic float."""
    return isinstance(threshold, (int, float)) or getattr(threshold, "ndim", None) == 0


def _per_class(threshold: Any, count: int) -> Sequence[Any]:
    return [threshold] * count if _is_single(threshold) else as_floats(threshold)


def _fake(anchors: Tensor, boxes: Tensor, *others: Any) -> Tensor:
    return anchors.new_empty(boxes.shape[0], anchors.shape[0], dtype=torch.int64)


_op = define_operator(
    "assign_anchors(Tensor anchors, Tensor boxes, Tensor? anchor_classes, Tensor? box_classes, "
    "float[] positive_iou, float[] negative_iou, float[] min_iou, bool steal) -> Tensor",
    _fake,
)
