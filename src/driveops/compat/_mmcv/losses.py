"""mmcv's focal loss. Its two kernels have the arguments of mx_driving's.

They are written in torch, and exact for large logits, where mmcv floors the logarithm. A background row has a
weight of 1.
"""

from driveops.compat._common.focal_loss import write_derivatives, write_losses

__all__ = ["sigmoid_focal_loss_backward", "sigmoid_focal_loss_forward"]

sigmoid_focal_loss_forward, sigmoid_focal_loss_backward = write_losses, write_derivatives
