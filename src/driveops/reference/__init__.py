"""Each operator in plain torch, with the same signature: its definition, and the oracle of the tests.

They check only the names of options, and compute in the dtype of their inputs. Give them float64.
"""

from driveops.reference._anchor_response_flags import anchor_response_flags
from driveops.reference._attention import deformable_attention, geometric_kernel_attention
from driveops.reference._bev_pool import bev_pool
from driveops.reference._bev_pool_weighted import bev_pool_weighted
from driveops.reference._border_align import border_align
from driveops.reference._box_iou import box_iou_3d, box_iou_quadrilateral, box_iou_rotated
from driveops.reference._deform_conv2d import deform_conv2d
from driveops.reference._deformable_aggregation import deformable_aggregation
from driveops.reference._furthest_point_sample import (
    furthest_point_sample,
    furthest_point_sample_from_distances,
)
from driveops.reference._grid_sample_3d import grid_sample_3d
from driveops.reference._group_points import group_points, interpolate_points
from driveops.reference._lift_splat import frustum_cells, frustum_pool, lift_splat
from driveops.reference._multi_view_sample import multi_view_sample
from driveops.reference._neighbours import ball_query, cylinder_query, knn, radius_pairs
from driveops.reference._nms import nms_bev, nms_cxcywh, nms_rotated
from driveops.reference._points_in_boxes import points_in_boxes, points_in_boxes_mask, sample_points_in_boxes
from driveops.reference._roi_align import roi_align
from driveops.reference._roi_align_rotated import roi_align_rotated
from driveops.reference._roi_aware_pool_3d import roi_aware_pool_3d
from driveops.reference._sparse import (
    inverse_rules,
    sparse_conv,
    sparse_max_pool,
    strided_rules,
    submanifold_rules,
)
from driveops.reference._voxelize import voxel_coords, voxel_reduce, voxelize, voxelize_dynamic

__all__ = [
    "anchor_response_flags",
    "ball_query",
    "bev_pool",
    "bev_pool_weighted",
    "border_align",
    "box_iou_3d",
    "box_iou_quadrilateral",
    "box_iou_rotated",
    "cylinder_query",
    "deform_conv2d",
    "deformable_aggregation",
    "deformable_attention",
    "frustum_cells",
    "frustum_pool",
    "furthest_point_sample",
    "furthest_point_sample_from_distances",
    "geometric_kernel_attention",
    "grid_sample_3d",
    "group_points",
    "interpolate_points",
    "inverse_rules",
    "knn",
    "lift_splat",
    "multi_view_sample",
    "nms_bev",
    "nms_cxcywh",
    "nms_rotated",
    "points_in_boxes",
    "points_in_boxes_mask",
    "radius_pairs",
    "roi_align",
    "roi_align_rotated",
    "roi_aware_pool_3d",
    "sample_points_in_boxes",
    "sparse_conv",
    "sparse_max_pool",
    "strided_rules",
    "submanifold_rules",
    "voxel_coords",
    "voxel_reduce",
    "voxelize",
    "voxelize_dynamic",
]
