"""Patches of the Python around overlaps of boxes, and points in boxes."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import widened
from driveops.compat._common.box_points import box_mask
from driveops.compat._common.replacing import Function, replace, wrap
from driveops.compat._mmcv.boxes import leading_columns
from driveops.compat._mmcv.nms_patches import without_ties
from driveops.compat._mmcv.point_patches import leave_the_current_gpu_alone
from driveops.interop import needs_float64


def _of_five_columns(
    overlap: Function, bboxes1: Tensor, bboxes2: Tensor, *arguments: Any, **keywords: Any
) -> Any:
    return overlap(leading_columns(bboxes1, 5), leading_columns(bboxes2, 5), *arguments, **keywords)


def ignore_extra_columns(module: ModuleType) -> None:
    wrap(module, box_iou_rotated=_of_five_columns)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """mmcv's Python multiplies volumes in the boxes' type, and its gradient leaves out the footprints'."""
    return driveops.box_iou_3d(boxes_a, boxes_b)


def _of_wide_corners(overlap: Function, boxes_a: Tensor, boxes_b: Tensor) -> Any:
    wide = widened("boxes_iou_bev", "boxes_a", boxes_a), widened("boxes_iou_bev", "boxes_b", boxes_b)
    return overlap(*wide).to(boxes_a.dtype)


def use_native_iou3d_and_stable_nms(module: ModuleType) -> None:
    wrap(module, boxes_iou_bev=_of_wide_corners, nms_bev=without_ties)
    if hasattr(module, "boxes_iou3d"):  # mmcv 1.4 has no functions on 3-D boxes
        replace(module, boxes_iou3d=boxes_iou3d)
        wrap(module, nms3d=without_ties, nms3d_normal=without_ties)


def _aligned_in_batches(overlap: Callable[..., Tensor], first: Tensor, second: Tensor) -> Tensor:
    return overlap(first.flatten(0, 1), second.flatten(0, 1), paired=True).view(first.shape[:2])


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    return _aligned_in_batches(driveops.box_iou_rotated, box1, box2)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    return _aligned_in_batches(driveops.box_iou_3d, box3d1[..., :7], box3d2[..., :7])


def overlap_exactly(module: ModuleType) -> None:
    replace(module, diff_iou_rotated_2d=diff_iou_rotated_2d, diff_iou_rotated_3d=diff_iou_rotated_3d)


@needs_float64
def points_in_boxes_cpu(points: Tensor, boxes: Tensor) -> Tensor:
    """Like mmcv's, it also takes integers."""
    points = points if points.is_floating_point() else points.double()
    return box_mask("points_in_boxes_cpu", boxes.double(), points).int()


def locate_points_as_given(module: ModuleType) -> None:
    leave_the_current_gpu_alone(module)
    replace(module, points_in_boxes_cpu=points_in_boxes_cpu)


def pool_positions_unrounded(module: ModuleType) -> None:
    original = module.RoIPointPool3dFunction.forward

    def forward(
        ctx: Any, points: Tensor, point_features: Tensor, boxes3d: Tensor, num_sampled_points: int = 512
    ) -> Any:
        dtype = torch.promote_types(points.dtype, point_features.dtype)
        return original(ctx, points, point_features.to(dtype), boxes3d, num_sampled_points)

    module.RoIPointPool3dFunction.forward = staticmethod(forward)
