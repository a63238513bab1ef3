"""The same as in OpenPCDet."""

from driveops.compat._openpcdet.pointnet2_batch import gather_points_grad_wrapper, gather_points_wrapper

__all__ = ["gather_points_grad_wrapper", "gather_points_wrapper"]
