"""Fast, exact PyTorch operators for driving perception."""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from typing import TYPE_CHECKING as _TYPE_CHECKING

from driveops import data, grad, interop, memory, nn, onnx, reference, sparse
from driveops.boxes._anchor_residuals import anchor_residuals
from driveops.boxes._anchor_response_flags import anchor_response_flags
from driveops.boxes._assign_anchors import assign_anchors
from driveops.boxes._box_iou import box_iou_3d, box_iou_quadrilateral, box_iou_rotated
from driveops.boxes._center_targets import center_targets
from driveops.boxes._draw_heatmaps import draw_heatmaps
from driveops.boxes._linear_assignment import linear_assignment
from driveops.boxes._nms import nms_bev, nms_cxcywh, nms_rotated
from driveops.boxes._nms_circle import nms_circle
from driveops.boxes._points_in_boxes import points_in_boxes, points_in_boxes_mask, sample_points_in_boxes
from driveops.boxes._roi_aware_pool_3d import roi_aware_pool_3d
from driveops.boxes._roi_point_pool_3d import roi_point_pool_3d
from driveops.camera._attention import deformable_attention, geometric_kernel_attention
from driveops.camera._bev_pool import bev_pool
from driveops.camera._bev_pool_weighted import bev_pool_weighted
from driveops.camera._border_align import border_align
from driveops.camera._deform_conv2d import deform_conv2d
from driveops.camera._deformable_aggregation import deformable_aggregation
from driveops.camera._depth_weighted_attention import depth_weighted_attention
from driveops.camera._grid_sample_3d import grid_sample_3d
from driveops.camera._lift_splat import frustum_cells, frustum_pool, lift_splat
from driveops.camera._multi_view_sample import multi_view_sample
from driveops.camera._pack_feature_maps import pack_feature_maps
from driveops.camera._project_points import project_points
from driveops.camera._roi_align import roi_align
from driveops.camera._roi_align_rotated import roi_align_rotated
from driveops.points._cast_rays import cast_rays
from driveops.points._chamfer_distance import chamfer_distance
from driveops.points._furthest_point_sample import furthest_point_sample, furthest_point_sample_from_distances
from driveops.points._group_points import group_points, interpolate_points
from driveops.points._neighbours import ball_query, cube_pairs, cylinder_query, knn, radius_pairs
from driveops.points._rank_in_group import rank_in_group
from driveops.points._render_rays import render_rays
from driveops.points._scatter_pillars import scatter_pillars
from driveops.points._segment_reduce import segment_reduce
from driveops.points._splat_gaussians import splat_gaussians
from driveops.points._vector_pool import vector_pool
from driveops.points._voxel_query import voxel_query
from driveops.points._voxel_reduce import voxel_reduce
from driveops.points._voxelize import voxel_coords, voxelize, voxelize_dynamic
from driveops.sparse._rules import inverse_rules, strided_rules, submanifold_rules, transposed_rules
from driveops.sparse._sparse_avg_pool import sparse_avg_pool
from driveops.sparse._sparse_conv import sparse_conv
from driveops.sparse._sparse_max_pool import sparse_max_pool

__version__ = _version("driveops")

if not _TYPE_CHECKING:  # a checker would then accept any misspelt name

    def __getattr__(name: str) -> object:
        if name != "compat":  # which is loaded only for those who use it
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _import_module(f"{__name__}.{name}")


__all__ = [
    "anchor_residuals",
    "anchor_response_flags",
    "assign_anchors",
    "ball_query",
    "bev_pool",
    "bev_pool_weighted",
    "border_align",
    "box_iou_3d",
    "box_iou_quadrilateral",
    "box_iou_rotated",
    "cast_rays",
    "center_targets",
    "chamfer_distance",
    "cube_pairs",
    "cylinder_query",
    "data",
    "deform_conv2d",
    "deformable_aggregation",
    "deformable_attention",
    "depth_weighted_attention",
    "draw_heatmaps",
    "frustum_cells",
    "frustum_pool",
    "furthest_point_sample",
    "furthest_point_sample_from_distances",
    "geometric_kernel_attention",
    "grad",
    "grid_sample_3d",
    "group_points",
    "interop",
    "interpolate_points",
    "inverse_rules",
    "knn",
    "lift_splat",
    "linear_assignment",
    "memory",
    "multi_view_sample",
    "nms_bev",
    "nms_circle",
    "nms_cxcywh",
    "nms_rotated",
    "nn",
    "onnx",
    "pack_feature_maps",
    "points_in_boxes",
    "points_in_boxes_mask",
    "project_points",
    "radius_pairs",
    "rank_in_group",
    "reference",
    "render_rays",
    "roi_align",
    "roi_align_rotated",
    "roi_aware_pool_3d",
    "roi_point_pool_3d",
    "sample_points_in_boxes",
    "scatter_pillars",
    "segment_reduce",
    "sparse",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_max_pool",
    "splat_gaussians",
    "strided_rules",
    "submanifold_rules",
    "transposed_rules",
    "vector_pool",
    "voxel_coords",
    "voxel_query",
    "voxel_reduce",
    "voxelize",
    "voxelize_dynamic",
]
