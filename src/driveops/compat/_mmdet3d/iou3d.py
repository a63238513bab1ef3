"""Overlaps from above, and non-maximum suppression. A box is x1, y1, x2, y2 and an angle away from +y.

The geometry is exact, without the margin of 1e-5 around a box. A box that is not a number overlaps nothing,
and no overlap has a gradient.
"""

from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, require_axes
from driveops.compat._common.buffers import fill
from driveops.compat._common.overlap import as_native
from driveops.compat._mmdet3d.conventions import require_early_boxes
from driveops.compat._openpcdet.iou3d_nms import suppress_sorted

__all__ = ["boxes_iou_bev_gpu", "boxes_overlap_bev_gpu", "nms_gpu", "nms_normal_gpu"]


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """Areas `[N, M]`. Natively `box_iou_rotated(mode="intersection")`."""
    _overlap("boxes_overlap_bev_gpu", boxes_a, boxes_b, out, "intersection")


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
    """IoUs `[N, M]`. Natively `box_iou_rotated`."""
    _overlap("boxes_iou_bev_gpu", boxes_a, boxes_b, out, "iou")


def nms_gpu(boxes: Tensor, keep: Tensor, thresh: Number, device_id: int | None) -> int:
    """Of sorted boxes, returns how many are kept. Their indices start `keep`, which is on the CPU.

    It runs on the boxes' device, and does not make `device_id` the current one. Natively `nms_rotated`.
    """
    return suppress_sorted("nms_gpu", driveops.nms_rotated, _centred("nms_gpu", boxes), keep, thresh)


def nms_normal_gpu(boxes: Tensor, keep: Tensor, thresh: Number, device_id: int | None) -> int:
    """`nms_gpu`, with the angles ignored. Natively `nms_cxcywh`."""
    upright = _centred("nms_normal_gpu", boxes)[:, :4]
    return suppress_sorted("nms_normal_gpu", driveops.nms_cxcywh, upright, keep, thresh)


def _centred(operator: str, boxes: Tensor) -> Tensor:
    require_early_boxes(operator, "ops.iou3d.iou3d_cuda")
    require_axes(operator, boxes=(boxes, "N, 5"))
    return as_native(operator, boxes.detach(), "xyxyr", clockwise=False)


def _overlap(operator: str, boxes_a: Tensor, boxes_b: Tensor, out: Tensor, mode: str) -> None:
    overlaps = driveops.box_iou_rotated(_centred(operator, boxes_a), _centred(operator, boxes_b), mode=mode)
    fill(operator, out=(out, overlaps.nan_to_num_(0.0)))
