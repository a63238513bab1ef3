"""Points in boxes as mmcv and mx_driving have them: z is a box's bottom face, and its sides are outside."""

from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops._arguments import repeated
from driveops.boxes._roi_aware_pool_3d import _forward as roi_aware_pool_3d
from driveops.compat._common.arguments import Number, integer, require_columns, sizes


def from_bottom(operator: str, boxes: Tensor, shrunk: float = 1 - 2.0**-53) -> Tensor:
    """Native boxes for ones whose z is the bottom face, and whose four sides are outside.

    In float64 the centre is exact, and sizes one step smaller turn the native `<=` into `<`.
    """
    require_columns(operator, "boxes", boxes, 7)
    x, y, z, length, width, height, angle = boxes.detach().double().unbind(dim=-1)
    return torch.stack([x, y, z + height / 2, length * shrunk, width * shrunk, height, angle], dim=-1)


def points_in_boxes_all(boxes: Tensor, pts: Tensor) -> Tensor:
    """`[B, N, M]` int32. z is the bottom face; top and bottom are inside, and the sides are not."""
    return driveops.points_in_boxes_mask(pts, from_bottom("points_in_boxes_all", boxes)).int()


def roiaware_pool3d(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    out_size: Number | Sequence[Number],
    max_pts_per_voxel: Number,
    mode: Number,
) -> Tensor:
    """`[R, X, Y, Z, C]`, the maximum for mode 0 and the mean for 1. One slot of each cell holds no point."""
    if integer(mode) not in (0, 1):
        raise ValueError(f"roiaware_pool3d: mode must be 0 or 1, got {mode}")
    if (slots := integer(max_pts_per_voxel)) < 1:
        raise ValueError(f"roiaware_pool3d: max_pts_per_voxel must be at least 1, got {slots}")
    # Smaller sizes would also move the borders between cells, so here the kernel leaves the sides out.
    scene = pts_feature[None], pts[None], from_bottom("roiaware_pool3d", rois, shrunk=1)[None]
    pooled: Tensor = roi_aware_pool_3d(*scene, repeated(sizes(out_size), 3), integer(mode), slots - 1, True)
    return pooled[0]


def roipoint_pool3d(
    num_sampled_points: Number, points: Tensor, point_features: Tensor, boxes3d: Tensor
) -> tuple[Tensor, Tensor]:
    """Rows `[B, M, S, 3 + C]` of positions and features, and int32 `[B, M]`, 1 for a box without points."""
    if point_features.ndim != 3 or point_features.shape[:2] != points.shape[:-1]:
        raise ValueError(
            f"roipoint_pool3d: points and point_features must be [B, N, 3] and [B, N, C], "
            f"got {list(points.shape)} and {list(point_features.shape)}"
        )
    rows, boxes = torch.cat([points, point_features], dim=-1), from_bottom("roipoint_pool3d", boxes3d)
    pooled, is_empty = driveops.roi_point_pool_3d(rows, points, boxes, integer(num_sampled_points))
    return pooled, is_empty.int()
