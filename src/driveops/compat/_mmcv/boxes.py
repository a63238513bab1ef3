"""The overlaps and non-maximum suppressions of `mmcv._ext`.

Equal scores go to the lower index in every NMS. The functions of mmcv 1.4 take the boxes of mmdetection3d
0.x: x1, y1, x2, y2 and an angle away from +y. They were not compared with a compiled 1.4.0.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, indices, integer, real, require_columns
from driveops.compat._common.buffers import fill
from driveops.compat._common.overlap import as_native, boxes_overlap_bev, going_round
from driveops.interop import needs_float64

__all__ = [
    "box_iou_quadri",
    "box_iou_rotated",
    "iou3d_boxes_iou_bev_forward",
    "iou3d_boxes_overlap_bev_forward",
    "iou3d_nms3d_forward",
    "iou3d_nms3d_normal_forward",
    "iou3d_nms_forward",
    "iou3d_nms_normal_forward",
    "nms",
    "nms_rotated",
]


def box_iou_rotated(bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode_flag: Number, aligned: bool) -> None:
    """`ious` is flat. Mode 0 is IoU, and 1 is IoF. As in mmcv, no overlap has a gradient.

    Natively `box_iou_rotated`, which has a gradient. Unlike mmcv's, this is right where edges coincide, and
    ignores columns after the fifth on CUDA too.
    """
    bboxes1, bboxes2 = leading_columns(bboxes1, 5), leading_columns(bboxes2, 5)
    overlaps = driveops.box_iou_rotated(bboxes1, bboxes2, mode=_mode(mode_flag), paired=bool(aligned))
    fill("box_iou_rotated", ious=(ious, overlaps.detach().flatten()))


def box_iou_quadri(bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode_flag: Number, aligned: bool) -> None:
    """`driveops.box_iou_quadrilateral`.

    Unlike mmcv's, it is right for quadrilaterals that are no rectangles. Corners whose sides would cross are
    taken as their convex hull. Columns after the eighth are ignored.
    """
    rings = (going_round("box_iou_quadri", leading_columns(boxes, 8)) for boxes in (bboxes1, bboxes2))
    overlaps = driveops.box_iou_quadrilateral(*rings, mode=_mode(mode_flag), paired=bool(aligned))
    fill("box_iou_quadri", ious=(ious, overlaps.detach().flatten()))


def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> None:
    """Areas `[M, N]` of 3-D boxes seen from above, or of the five-column boxes of mmcv 1.4.

    Natively `box_iou_rotated(mode="intersection")`. There is no margin of 0.01 around a box, so an area can
    be slightly smaller than mmcv's.
    """
    fill("iou3d_boxes_overlap_bev_forward", ans_overlap=(ans_overlap, boxes_overlap_bev(boxes_a, boxes_b)))


def iou3d_boxes_iou_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> None:
    """The IoU of mmcv 1.4's five-column boxes. Natively `box_iou_rotated`."""
    name = "iou3d_boxes_iou_bev_forward"
    ious = driveops.box_iou_rotated(_from_corners(name, boxes_a), _from_corners(name, boxes_b))
    fill(name, ans_iou=(ans_iou, ious.detach()))


@needs_float64
def nms(boxes: Tensor, scores: Tensor, iou_threshold: Number, offset: Number) -> Tensor:
    """`boxes` are x1, y1, x2, y2, and `offset` is added to each side.

    Natively `nms_cxcywh`, which takes centres and sizes.
    """
    return driveops.nms_cxcywh(centred_boxes("nms", boxes, offset), as_scores(scores), real(iou_threshold))


@needs_float64
def nms_rotated(dets: Tensor, scores: Tensor, order: Tensor, dets_sorted: Tensor, *options: Any) -> Tensor:
    """`options` are labels, which 1.x does not pass, the threshold, and whether there are labels.

    Labels are also the last column of `dets`, where half types round them. `order` is not read, because it
    comes from a sort that is not stable.

    Natively `nms_rotated`. It suppresses above the threshold, as mmcv does on CUDA; mmcv's CPU kernel also
    does at the threshold. Labels keep classes apart, where mmcv ignores them.
    """
    *given, iou_threshold, multi_label = options
    labels = indices(given[0] if given else dets[:, -1]) if multi_label else None
    return driveops.nms_rotated(
        leading_columns(dets, 5), as_scores(scores), real(iou_threshold), labels=labels
    )


def iou3d_nms3d_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: Number) -> None:
    """Of sorted 3-D boxes seen from above, the first `num_out` entries of `keep` index the kept ones.

    Natively `nms_bev`. There is no margin of 0.01 around a box.
    """
    _report(_suppress_in_order(driveops.nms_bev, boxes, nms_overlap_thresh), keep, num_out)


def iou3d_nms3d_normal_forward(
    boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: Number
) -> None:
    """`iou3d_nms3d_forward`, with the angles ignored. Natively `nms_cxcywh`."""
    upright = as_native("iou3d_nms3d_normal_forward", boxes, "xyzwhdr")[..., :4]
    _report(_suppress_in_order(driveops.nms_cxcywh, upright, nms_overlap_thresh), keep, num_out)


def iou3d_nms_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: Number) -> None:
    """Of mmcv 1.4, where `keep` and `num_out` are on the CPU. Natively `nms_rotated`."""
    rotated = _from_corners("iou3d_nms_forward", boxes)
    _report(_suppress_in_order(driveops.nms_rotated, rotated, nms_overlap_thresh), keep, num_out)


def iou3d_nms_normal_forward(
    boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: Number
) -> None:
    """`iou3d_nms_forward`, with the angles ignored. Natively `nms_cxcywh`."""
    upright = _from_corners("iou3d_nms_normal_forward", boxes)[..., :4]
    _report(_suppress_in_order(driveops.nms_cxcywh, upright, nms_overlap_thresh), keep, num_out)


def leading_columns(boxes: Tensor, count: int) -> Tensor:
    """mmcv's CPU kernels read no further, so callers leave scores on. Nor do they read a list of no rows."""
    if boxes.ndim > 0 and boxes.shape[-1] < count and boxes.shape[0] == 0:
        return boxes.new_empty(0, count)
    return boxes[:, :count] if boxes.ndim == 2 and boxes.shape[1] > count else boxes


def centred_boxes(operator: str, boxes: Tensor, offset: Number) -> Tensor:
    """Centres and sizes for two corners, in float64 so that they are not rounded."""
    require_columns(operator, "boxes", boxes, 4)
    first, second = boxes.double().chunk(2, dim=-1)
    return torch.cat([(first + second) / 2, second - first + integer(offset)], dim=-1)


def as_scores(scores: Tensor) -> Tensor:
    """mmcv only sorts them, so they may be integers, or a column."""
    scores = scores[:, 0] if scores.shape[1:] == (1,) else scores
    return scores if scores.is_floating_point() else scores.double()


def _mode(flag: Number) -> str:
    return "iof" if integer(flag) else "iou"


def _from_corners(operator: str, boxes: Tensor) -> Tensor:
    """Native boxes for those of mmcv 1.4: x1, y1, x2, y2 and an angle away from +y."""
    return as_native(operator, boxes, "xyxyr", clockwise=False)


def _suppress_in_order(select: Callable[..., Tensor], boxes: Tensor, threshold: Number) -> Tensor:
    """Equal scores make a native NMS visit the boxes as they come."""
    return select(boxes, boxes.new_zeros(boxes.shape[:1]), real(threshold), padded=True)


def _report(kept: Tensor, keep: Tensor, num_out: Tensor) -> None:
    fill("iou3d_nms", keep=(keep, kept))
    num_out.copy_((kept >= 0).sum())
