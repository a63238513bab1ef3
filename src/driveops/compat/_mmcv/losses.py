"""mmcv's focal loss. Its two kernels have the arguments of mx_driving's."""

from driveops.compat._common.focal_loss import write_derivatives, write_losses

__all__ = ["sigmoid_focal_loss_backward", "sigmoid_focal_loss_forward"]

sigmoid_focal_loss_forward, sigmoid_focal_loss_backward = write_losses, write_derivatives
