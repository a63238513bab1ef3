"""mx_driving's operators on points in boxes, with its origins, borders and integer types."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._common.box_points import (
    finite_boxes,
    points_in_boxes_all,
    roiaware_pool3d,
    roipoint_pool3d,
)
from driveops.interop import needs_float64

_THIN = 1e-100  # stands for a size of 0, with which a native box holds nothing. Its cube is above 0


@needs_float64
def points_in_box(boxes: Tensor, pts: Tensor) -> Tensor:
    """`driveops.points_in_boxes` in int32: z is the centre, and all faces are inside, also at a size of 0.

    It takes any batch size.
    """
    boxes = finite_boxes("points_in_box", boxes)
    sizes = boxes[..., 3:6]
    sizes.masked_fill_(sizes == 0, _THIN)
    return driveops.points_in_boxes(pts, boxes).int()


def npu_points_in_box(boxes: Tensor, pt: Tensor) -> Tensor:
    return points_in_box(boxes, pt)


npu_points_in_box_all = points_in_boxes_all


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
