"""The same as in OpenPCDet."""

from driveops.compat._openpcdet.pointnet2_batch import (
    three_interpolate_grad_wrapper,
    three_interpolate_wrapper,
    three_nn_wrapper,
)

__all__ = ["three_interpolate_grad_wrapper", "three_interpolate_wrapper", "three_nn_wrapper"]
