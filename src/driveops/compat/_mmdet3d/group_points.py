"""OpenPCDet's grouping, under shorter names."""

from driveops.compat._openpcdet.pointnet2_batch import group_points_grad_wrapper, group_points_wrapper

__all__ = ["backward", "forward"]

forward = group_points_wrapper
backward = group_points_grad_wrapper
