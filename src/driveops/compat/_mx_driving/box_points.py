"""mx_driving's operators on points in boxes, with its origins, borders and integer types."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops._arguments import repeated
from driveops.boxes._roi_aware_pool_3d import _forward as roi_aware_pool_3d
from driveops.compat._common.arguments import Number, integer, require_columns, sizes


def _from_bottom(operator: str, boxes: Tensor, shrunk: float = 1 - 2.0**-53) -> Tensor:
    """Native boxes for ones whose z is the bottom face, and whose four sides are outside.

    In float64 the centre is exact, and sizes one step smaller turn the native `<=` into `<`.
    """
    require_columns(operator, "boxes", boxes, 7)
    x, y, z, length, width, height, angle = boxes.detach().double().unbind(dim=-1)
    return torch.stack([x, y, z + height / 2, length * shrunk, width * shrunk, height, angle], dim=-1)


def points_in_box(boxes: Tensor, pts: Tensor) -> Tensor:
    """`driveops.points_in_boxes` in int32: z is the centre, and all faces are inside."""
    return driveops.points_in_boxes(pts, boxes).int()


def npu_points_in_box(boxes: Tensor, pt: Tensor) -> Tensor:
    return points_in_box(boxes, pt)


def points_in_boxes_all(boxes: Tensor, pts: Tensor) -> Tensor:
    """`[B, N, M]` int32. z is the bottom face; top and bottom are inside, and the sides are not."""
    return driveops.points_in_boxes_mask(pts, _from_bottom("points_in_boxes_all", boxes)).int()


npu_points_in_box_all = points_in_boxes_all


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
    scene = pts_feature[None], pts[None], _from_bottom("roiaware_pool3d", rois, shrunk=1)[None]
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
    rows, boxes = torch.cat([points, point_features], dim=-1), _from_bottom("roipoint_pool3d", boxes3d)
    pooled, is_empty = driveops.roi_point_pool_3d(rows, points, boxes, integer(num_sampled_points))
    return pooled, is_empty.int()


class RoIPointPool3d(torch.nn.Module):
    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(self, points: Tensor, point_features: Tensor, boxes3d: Tensor) -> tuple[Tensor, Tensor]:
        return roipoint_pool3d(self.num_sampled_points, points, point_features, boxes3d)


def is_tuple_of(value: Any, expected_type: type = int) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, expected_type) for item in value)


class PointsInBoxFunction:
    apply = staticmethod(points_in_box)


class PointsInBoxAllFunction:
    apply = staticmethod(points_in_boxes_all)


class RoIAwarePool3dFunction:
    apply = staticmethod(roiaware_pool3d)


class RoipointPool3dFunction:
    apply = staticmethod(roipoint_pool3d)
