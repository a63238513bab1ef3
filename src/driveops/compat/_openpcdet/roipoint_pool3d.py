"""The pooling of PointRCNN."""

from torch import Tensor

from driveops.compat._common.arguments import require_axes
from driveops.compat._common.box_points import roipoint_pool3d
from driveops.compat._common.buffers import fill
from driveops.compat._openpcdet.box_points import MARGIN, standing_boxes
from driveops.interop import to_float64_device

__all__ = ["forward"]


def forward(pts: Tensor, boxes: Tensor, pts_feature: Tensor, out: Tensor, empty_flag: Tensor) -> None:
    """`out` is `[B, M, S, 3 + C]`: the positions and features of each box's first S points, cycled.

    A box without points has zeros, and 1 in `empty_flag`. Inside is as in `points_in_boxes_gpu`. Natively
    `roi_point_pool_3d`.
    """
    name = "roipoint_pool3d_cuda.forward"
    require_axes(name, boxes=(boxes, "B, M, 7"), out=(out, "B, M, S, C"))
    boxes, pts, pts_feature = to_float64_device(boxes, pts, pts_feature)
    pooled, is_empty = roipoint_pool3d(out.shape[2], pts, pts_feature, standing_boxes(name, boxes, MARGIN))
    fill(name, out=(out, pooled), empty_flag=(empty_flag, is_empty))
