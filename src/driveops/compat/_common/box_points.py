"""Points in boxes as mmcv and mx_driving have them: z is a box's bottom face, and its sides are outside."""

from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integer, reduction_name, require_columns, sizes
from driveops.interop import needs_float64

_HUGE = 1e100  # stands for an infinite size, which a native box cannot have. Its cube is finite


def finite_boxes(operator: str, boxes: Tensor) -> Tensor:
    """A copy in float64."""
    require_columns(operator, "boxes", boxes, 7)
    finite = boxes.detach().to(torch.float64, copy=True)
    finite[..., 3:6].clamp_(max=_HUGE)
    return finite


def _without_sides(operator: str, boxes: Tensor) -> Tensor:
    """A length and a width one step smaller turn the native `<=` into `<`."""
    smaller = finite_boxes(operator, boxes)
    smaller[..., 3:5].mul_(1 - 2.0**-53)
    return smaller


@needs_float64
def first_boxes(operator: str, boxes: Tensor, points: Tensor) -> Tensor:
    """`[B, N]` int64: the first box that holds each point, or -1."""
    return driveops.points_in_boxes(points, _without_sides(operator, boxes), from_bottom=True)


@needs_float64
def box_mask(operator: str, boxes: Tensor, points: Tensor) -> Tensor:
    """`[B, N, M]` bool."""
    return driveops.points_in_boxes_mask(points, _without_sides(operator, boxes), from_bottom=True)


def points_in_boxes_all(boxes: Tensor, pts: Tensor) -> Tensor:
    """`[B, N, M]` int32. z is the bottom face; top and bottom are inside, and the sides are not.

    A point under a very tall box is outside.
    """
    return box_mask("points_in_boxes_all", boxes, pts).int()


@needs_float64
def roiaware_pool3d(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    out_size: Number | Sequence[Number],
    max_pts_per_voxel: Number,
    mode: Number,
) -> Tensor:
    """`[R, X, Y, Z, C]`, the maximum for mode 0 and the mean for 1. One slot of each cell holds no point.

    A cell takes `max_pts_per_voxel - 1` points. Inside is as in `points_in_boxes_all`. Unlike in mx_driving,
    its backward pass runs, and a maximum is not raised to -1e10.
    """
    reduction = reduction_name("roiaware_pool3d", "mode", mode)
    if (slots := integer(max_pts_per_voxel)) < 1:
        raise ValueError(f"roiaware_pool3d: max_pts_per_voxel must be at least 1, got {slots}")
    # Smaller sizes would also move the borders between cells, so here the kernel leaves the sides out.
    scene = pts_feature[None], pts[None], finite_boxes("roiaware_pool3d", rois)[None]
    return driveops.roi_aware_pool_3d(
        *scene, sizes(out_size), mode=reduction, max_points=slots - 1, from_bottom=True, open_sides=True
    )[0]


@needs_float64
def roipoint_pool3d(
    num_sampled_points: Number, points: Tensor, point_features: Tensor, boxes3d: Tensor
) -> tuple[Tensor, Tensor]:
    """Rows `[B, M, S, 3 + C]` of positions and features, and int32 `[B, M]`, 1 for a box without points.

    Inside is as in `points_in_boxes_all`. Unlike mx_driving's, it has a gradient.
    """
    if point_features.ndim != 3 or point_features.shape[:2] != points.shape[:-1]:
        raise ValueError(
            f"roipoint_pool3d: points and point_features must be [B, N, 3] and [B, N, C], "
            f"got {list(points.shape)} and {list(point_features.shape)}"
        )
    rows, boxes = torch.cat([points, point_features], dim=-1), _without_sides("roipoint_pool3d", boxes3d)
    samples = driveops.sample_points_in_boxes(points, boxes, integer(num_sampled_points), from_bottom=True)
    return driveops.group_points(rows, samples), (samples[..., 0] < 0).int()
