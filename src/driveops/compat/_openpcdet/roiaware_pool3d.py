"""Points in boxes, and the pooling of Part-A2. z is a box's centre, and its top and bottom are inside."""

from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, reduction_name, require_axes
from driveops.compat._common.box_points import box_mask, first_boxes
from driveops.compat._common.buffers import fill
from driveops.compat._common.pooled_scenes import keep_scene, scene_gradient
from driveops.compat._openpcdet.box_points import MARGIN, standing_boxes
from driveops.interop import to_float64_device

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]

_CPU_MARGIN = 1e-2  # metres


def points_in_boxes_gpu(boxes: Tensor, pts: Tensor, out: Tensor) -> None:
    """`out` is `[B, N]`: the first box that holds each point, or -1. The sides have a margin of 1e-5.

    Natively `points_in_boxes`, which has no margin.
    """
    name = "points_in_boxes_gpu"
    boxes, pts = to_float64_device(boxes, pts)
    fill(name, out=(out, first_boxes(name, standing_boxes(name, boxes, MARGIN), pts)))


def points_in_boxes_cpu(boxes: Tensor, pts: Tensor, out: Tensor) -> None:
    """For one sample. `out` is `[T, N]`, 0 or 1. The sides have a margin of 0.01.

    Natively `points_in_boxes_mask`, transposed.
    """
    name = "points_in_boxes_cpu"
    require_axes(name, boxes=(boxes, "T, 7"), pts=(pts, "N, 3"))
    boxes, pts = to_float64_device(boxes, pts)
    fill(name, out=(out, box_mask(name, standing_boxes(name, boxes, _CPU_MARGIN)[None], pts[None])[0].T))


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

    `pts_idx_of_voxels` is `[R, X, Y, Z, P]`, and a cell takes its first P - 1 points. The sides are inside,
    without OpenPCDet's margin of 1e-5, which here would move the borders between cells. Natively
    `roi_aware_pool_3d`.
    """
    name = "roiaware_pool3d_cuda.forward"
    require_axes(
        name,
        rois=(rois, "R, 7"),
        pts=(pts, "N, 3"),
        pts_feature=(pts_feature, "N, C"),
        pts_idx_of_voxels=(pts_idx_of_voxels, "R, X, Y, Z, P"),
    )
    *cells, slots = pts_idx_of_voxels.shape[1:]
    if slots < 1:
        raise ValueError(f"{name}: pts_idx_of_voxels must have a slot in each cell, got {slots}")
    rois, pts, pts_feature = to_float64_device(rois, pts, pts_feature)
    boxes, mode = standing_boxes(name, rois, 0), reduction_name(name, "pool_method", pool_method)
    pooled = driveops.roi_aware_pool_3d(
        pts_feature[None], pts[None], boxes[None], cells, mode=mode, max_points=slots - 1, from_bottom=True
    )
    fill(name, out=(out, pooled[0]))
    keep_scene(pts_idx_of_voxels, pts_feature, pts, boxes)


def backward(
    pts_idx_of_voxels: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, pool_method: Number
) -> None:
    """Needs the very `pts_idx_of_voxels` that the forward pass got, and not a copy."""
    name = "roiaware_pool3d_cuda.backward"
    gradient = scene_gradient(name, pts_idx_of_voxels, grad_out, pool_method, open_sides=False)
    fill(name, grad_in=(grad_in, gradient))
