"""The losses of `mx_driving._C`, one of which has the name of a public function with other arguments."""

from driveops.compat._mx_driving.losses import write_derivatives, write_losses

sigmoid_focal_loss, sigmoid_focal_loss_backward = write_losses, write_derivatives
