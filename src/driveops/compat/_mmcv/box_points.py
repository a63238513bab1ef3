"""The functions of `mmcv._ext` on points in boxes.

As in mmcv, z is a box's bottom face, its sides are outside, and its height may be 0. In the native
`points_in_boxes` and `points_in_boxes_mask`, z is the centre and all faces are inside. Unlike in mmcv, a
point under a very tall box is outside.
"""

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from driveops import grad
from driveops.compat._common.arguments import Number, reduction_name, require_shape
from driveops.compat._common.box_points import (
    box_mask,
    finite_boxes,
    first_boxes,
    roiaware_pool3d,
    roipoint_pool3d,
)
from driveops.compat._common.buffers import fill

__all__ = [
    "points_in_boxes_all_forward",
    "points_in_boxes_cpu_forward",
    "points_in_boxes_part_forward",
    "roiaware_pool3d_backward",
    "roiaware_pool3d_forward",
    "roipoint_pool3d_forward",
]

# mmcv hands the backward pass only its two tables of indices, which the native operator never builds.
# So the inputs wait here, for as long as the caller keeps the table.
_POOLED_SCENES = WeakTensorKeyDictionary()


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
    *cells, slots = pts_idx_of_voxels.shape[1:]
    pooled = roiaware_pool3d(rois, pts, pts_feature, cells, slots, pool_method)
    fill("roiaware_pool3d_forward", pooled_features=(pooled_features, pooled))
    # Copies, since mmcv lets a caller overwrite the inputs before the backward pass.
    _POOLED_SCENES[pts_idx_of_voxels] = [tensor.detach()[None].clone() for tensor in (pts_feature, pts, rois)]


def roiaware_pool3d_backward(
    pts_idx_of_voxels: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, pool_method: Number
) -> None:
    """Needs the very `pts_idx_of_voxels` that the forward pass got, and not a copy."""
    name = "roiaware_pool3d_backward"
    if pts_idx_of_voxels not in _POOLED_SCENES:
        raise ValueError(
            f"{name}: pts_idx_of_voxels must be the tensor that the forward pass got, not a copy"
        )
    features, points, rois = _POOLED_SCENES[pts_idx_of_voxels]
    *cells, slots = pts_idx_of_voxels.shape[1:]
    require_shape(name, "grad_out", grad_out, rois.shape[1], *cells, features.shape[2])
    scene, mode = (
        (features, points, finite_boxes(name, rois)),
        reduction_name(name, "pool_method", pool_method),
    )
    gradient = grad.roi_aware_pool_3d_backward(
        grad_out[None], *scene, mode=mode, max_points=slots - 1, from_bottom=True, open_sides=True
    )
    fill(name, grad_in=(grad_in, gradient[0]))
