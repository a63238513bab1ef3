"""mx_driving's three kinds of non-maximum suppression, all for 3-D boxes seen from above.

Equal scores go to the lower index.
"""

import math

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, real, require_columns, require_shape
from driveops.compat._mx_driving.on_sight import kept_on_sight
from driveops.interop import needs_float64


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: Number) -> Tensor:
    """`driveops.nms_bev`.

    It suppresses above the threshold. There is no margin of 0.01, so small boxes overlap a little less.
    """
    return driveops.nms_bev(boxes, scores, real(iou_threshold))


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: Number) -> Tensor:
    """Ignores the angles, and also suppresses at an IoU equal to the threshold."""
    require_columns("nms3d_normal", "boxes", boxes, 7)
    threshold, upright = real(iou_threshold), boxes[..., [0, 1, 3, 4]]
    if threshold <= 0:  # which every pair reaches, however far apart
        return driveops.nms_cxcywh(upright, scores, 0, max_count=1)
    return driveops.nms_cxcywh(upright, scores, math.nextafter(threshold, 0))


@torch.no_grad()
@needs_float64
def nms3d_on_sight(boxes: Tensor, scores: Tensor, threshold: Number) -> Tensor:
    """Suppresses boxes of like heading that lie within `threshold` of one ray from the origin.

    It follows the original's kernel, which drops the nearer boxes, and takes any number of boxes. Its time
    follows the boxes times the kept ones within about 7 m of each. It waits for a GPU, and does not compile
    to one graph.
    """
    require_shape("nms3d_on_sight", "boxes", boxes, scores.numel(), 7)
    require_shape("nms3d_on_sight", "scores", scores, len(boxes))
    order = scores.neg().argsort(stable=True)
    return order[kept_on_sight(boxes[:, [0, 1, 6]][order].double(), float(threshold))]


npu_nms3d, npu_nms3d_normal, npu_nms3d_on_sight = nms3d, nms3d_normal, nms3d_on_sight


class Nms3dFunction:
    apply = staticmethod(nms3d)


class AdsNms3dNormalFunction:
    apply = staticmethod(nms3d_normal)


class Nms3dOnSightFunction:
    apply = staticmethod(nms3d_on_sight)
