"""The functions of `mmcv._ext` on points in boxes.

As in mmcv, z is a box's bottom face, its sides are outside, and its height may be 0. In the native
`points_in_boxes` and `points_in_boxes_mask`, z is the centre and all faces are inside. Unlike in mmcv, a
point under a very tall box is outside.
"""

from torch import Tensor

from driveops.compat._common.arguments import Number
from driveops.compat._common.box_points import (
    box_mask,
    finite_boxes,
    first_boxes,
    roiaware_pool3d,
    roipoint_pool3d,
)
from driveops.compat._common.buffers import fill
from driveops.compat._common.pooled_scenes import keep_scene, scene_gradient
from driveops.interop import to_float64_device

__all__ = [
    "points_in_boxes_all_forward",
    "points_in_boxes_cpu_forward",
    "points_in_boxes_part_forward",
    "roiaware_pool3d_backward",
    "roiaware_pool3d_forward",
    "roipoint_pool3d_forward",
]


def points_in_boxes_part_forward(boxes: Tensor, points: Tensor, box_idx: Tensor) -> None:
    """`box_idx` is `[B, N]`: the first box that holds each point, or -1."""
    name = "points_in_boxes_part_forward"
    fill(name, box_idx=(box_idx, first_boxes(name, boxes, points)))


def points_in_boxes_all_forward(boxes: Tensor, points: Tensor, mask: Tensor) -> None:
    """`mask` is `[B, N, M]`."""
    name = "points_in_boxes_all_forward"
    fill(name, mask=(mask, box_mask(name, boxes, points)))


def points_in_boxes_cpu_forward(boxes: Tensor, points: Tensor, mask: Tensor) -> None:
    """For one sample. `mask` is `[M, N]`."""
    name = "points_in_boxes_cpu_forward"
    fill(name, mask=(mask, box_mask(name, boxes[None], points[None])[0].T))


def roipoint_pool3d_forward(
    points: Tensor, boxes: Tensor, point_features: Tensor, pooled_features: Tensor, pooled_empty_flag: Tensor
) -> None:
    """`pooled_features` is `[B, M, S, 3 + C]`, and so says how many points to take.

    Natively `roi_point_pool_3d`.
    """
    pooled, is_empty = roipoint_pool3d(pooled_features.shape[2], points, point_features, boxes)
    fill(
        "roipoint_pool3d_forward",
        pooled_features=(pooled_features, pooled),
        pooled_empty_flag=(pooled_empty_flag, is_empty),
    )


def roiaware_pool3d_forward(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    argmax: Tensor,
    pts_idx_of_voxels: Tensor,
    pooled_features: Tensor,
    pool_method: Number,
) -> None:
    """Writes only `pooled_features`. `pts_idx_of_voxels`, `[R, X, Y, Z, slots]`, gives the sizes.

    Natively `roi_aware_pool_3d`.
    """
    rois, pts, pts_feature = to_float64_device(rois, pts, pts_feature)
    *cells, slots = pts_idx_of_voxels.shape[1:]
    pooled = roiaware_pool3d(rois, pts, pts_feature, cells, slots, pool_method)
    fill("roiaware_pool3d_forward", pooled_features=(pooled_features, pooled))
    keep_scene(pts_idx_of_voxels, pts_feature, pts, finite_boxes("roiaware_pool3d_forward", rois))


def roiaware_pool3d_backward(
    pts_idx_of_voxels: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, pool_method: Number
) -> None:
    """Needs the very `pts_idx_of_voxels` that the forward pass got, and not a copy."""
    name = "roiaware_pool3d_backward"
    gradient = scene_gradient(name, pts_idx_of_voxels, grad_out, pool_method, open_sides=True)
    fill(name, grad_in=(grad_in, gradient))
