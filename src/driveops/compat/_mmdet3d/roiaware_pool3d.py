"""Points in boxes, and the pooling of Part-A2. A box is x, y, z, width, length, height and an angle.

At an angle of 0 the width lies along x, and the angle turns away from +y. z is the bottom face. Top and
bottom are inside, and the sides are not.
"""

import math

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, require_axes, require_columns
from driveops.compat._common.box_points import box_mask, first_boxes
from driveops.compat._common.buffers import fill
from driveops.compat._mmcv.box_points import roiaware_pool3d_backward, roiaware_pool3d_forward
from driveops.compat._mmdet3d.conventions import require_early_boxes
from driveops.interop import to_float64_device

__all__ = ["backward", "forward", "points_in_boxes_batch", "points_in_boxes_cpu", "points_in_boxes_gpu"]


def points_in_boxes_gpu(boxes: Tensor, pts: Tensor, out: Tensor) -> None:
    """`out` is `[B, N]`: the first box that holds each point, or -1. Natively `points_in_boxes`."""
    name = "points_in_boxes_gpu"
    boxes, pts = to_float64_device(boxes, pts)
    fill(name, out=(out, first_boxes(name, _turned_towards_y(name, boxes), pts)))


def points_in_boxes_batch(boxes: Tensor, pts: Tensor, out: Tensor) -> None:
    """`out` is `[B, N, T]`, 0 or 1. Natively `points_in_boxes_mask`."""
    name = "points_in_boxes_batch"
    boxes, pts = to_float64_device(boxes, pts)
    fill(name, out=(out, box_mask(name, _turned_towards_y(name, boxes), pts)))


def points_in_boxes_cpu(boxes: Tensor, pts: Tensor, out: Tensor) -> None:
    """For one sample. `out` is `[T, N]`, 0 or 1. Natively `points_in_boxes_mask`, transposed."""
    name = "points_in_boxes_cpu"
    require_axes(name, boxes=(boxes, "T, 7"), pts=(pts, "N, 3"))
    boxes, pts = to_float64_device(boxes, pts)
    fill(name, out=(out, box_mask(name, _turned_towards_y(name, boxes)[None], pts[None])[0].T))


def forward(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    argmax: Tensor,
    pts_idx_of_voxels: Tensor,
    out: Tensor,
    pool_method: Number,
) -> None:
    """Writes only `out`, `[R, X, Y, Z, C]`: the maximum for method 0, and the mean for 1.

    X runs along the length, towards -y at an angle of 0, and Y along the width. `pts_idx_of_voxels` is
    `[R, X, Y, Z, P]`, and a cell takes its first P - 1 points. Natively `roi_aware_pool_3d`.
    """
    name = "roiaware_pool3d_ext.forward"
    require_axes(name, rois=(rois, "R, 7"), pts_idx_of_voxels=(pts_idx_of_voxels, "R, X, Y, Z, P"))
    rois, pts, pts_feature = to_float64_device(rois, pts, pts_feature)
    x, y, z, width, length, height, angle = _turned_towards_y(name, rois).unbind(-1)
    lengthwise = torch.stack([x, y, z, length, width, height, angle - math.pi / 2], dim=-1)
    roiaware_pool3d_forward(lengthwise, pts, pts_feature, argmax, pts_idx_of_voxels, out, pool_method)


backward = roiaware_pool3d_backward


def _turned_towards_y(operator: str, boxes: Tensor) -> Tensor:
    """The same regions as native boxes, in float64."""
    require_early_boxes(operator, "ops.roiaware_pool3d.roiaware_pool3d_ext")
    require_columns(operator, "boxes", boxes, 7)
    native = boxes.detach().to(torch.float64, copy=True)
    native[..., 6].neg_()
    return native
