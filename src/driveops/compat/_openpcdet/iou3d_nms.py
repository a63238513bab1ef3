"""Overlaps from above, and non-maximum suppression, of boxes `[N, 7]`.

The geometry is exact. OpenPCDet's counts a corner up to 0.01 outside a box as inside, so its areas can be
slightly larger. As there, a box that is not a number overlaps nothing, and no overlap has a gradient.
"""

from collections.abc import Callable

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integer, real, require_axes
from driveops.compat._common.buffers import fill

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """Areas `[N, M]`. Natively `box_iou_rotated(mode="intersection")`."""
    _overlap("boxes_overlap_bev_gpu", boxes_a, boxes_b, out, "intersection")


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """IoUs `[N, M]`. Natively `box_iou_rotated`."""
    _overlap("boxes_iou_bev_gpu", boxes_a, boxes_b, out, "iou")


def boxes_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """`boxes_iou_bev_gpu`. Boxes that are apart, or only touch, give exactly 0."""
    _overlap("boxes_iou_bev_cpu", boxes_a, boxes_b, out, "iou")


def boxes_aligned_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """Areas `[N, 1]`, row with row. Natively `box_iou_rotated(mode="intersection", paired=True)`."""
    _overlap("boxes_aligned_overlap_bev_gpu", boxes_a, boxes_b, out, "intersection", paired=True)


def paired_boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """`boxes_aligned_overlap_bev_gpu`."""
    _overlap("paired_boxes_overlap_bev_gpu", boxes_a, boxes_b, out, "intersection", paired=True)


def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """IoUs `[N, 1]`, row with row. Natively `box_iou_rotated(paired=True)`."""
    _overlap("boxes_aligned_iou_bev_cpu", boxes_a, boxes_b, out, "iou", paired=True)


def nms_gpu(boxes: Tensor, keep: Tensor, thresh: Number) -> int:
    """Of sorted boxes, returns how many are kept. Their indices start `keep`, which is on the CPU.

    Natively `nms_bev`.
    """
    return suppress_sorted("nms_gpu", driveops.nms_rotated, _from_above("nms_gpu", boxes), keep, thresh)


def nms_normal_gpu(boxes: Tensor, keep: Tensor, thresh: Number) -> int:
    """`nms_gpu`, with the headings ignored. Natively `nms_cxcywh`."""
    upright = _from_above("nms_normal_gpu", boxes)[:, :4]
    return suppress_sorted("nms_normal_gpu", driveops.nms_cxcywh, upright, keep, thresh)


def _from_above(operator: str, boxes: Tensor) -> Tensor:
    """`[N, 5]`. Slices, since a list of columns would have to be copied to a GPU."""
    require_axes(operator, boxes=(boxes, "N, 7"))
    boxes = boxes.detach()
    return torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:]], dim=1)


def _overlap(
    operator: str, boxes_a: Tensor, boxes_b: Tensor, out: Tensor, mode: str, paired: bool = False
) -> None:
    rectangles = _from_above(operator, boxes_a), _from_above(operator, boxes_b)
    overlaps = driveops.box_iou_rotated(*rectangles, mode=mode, paired=paired).nan_to_num_(0.0)
    fill(operator, out=(out, overlaps[:, None] if paired else overlaps))


def suppress_sorted(
    operator: str, select: Callable[..., Tensor], boxes: Tensor, keep: Tensor, threshold: Number
) -> int:
    """Equal scores make a native NMS visit the boxes as they come. Only the copy waits for a GPU."""
    fill(operator, keep=(keep, select(boxes, boxes.new_zeros(boxes.shape[0]), real(threshold), padded=True)))
    return integer((keep >= 0).sum())
