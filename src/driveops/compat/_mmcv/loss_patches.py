"""The patch of mmcv's focal loss."""

from types import ModuleType
from typing import Any

from torch import Tensor

from driveops.compat._common.arguments import widened


def sum_losses_in_float32(module: ModuleType) -> None:
    original = module.SigmoidFocalLossFunction.forward

    def forward(
        ctx: Any,
        input: Tensor,
        target: Tensor,
        gamma: float = 2.0,
        alpha: float = 0.25,
        weight: Tensor | None = None,
        reduction: str = "mean",
    ) -> Any:
        logits = widened("sigmoid_focal_loss", "input", input)
        if reduction == "mean" and len(logits) == 0:  # a rank without rows is not to give NaN
            reduction = "sum"
        return original(ctx, logits, target, gamma, alpha, weight, reduction).to(input.dtype)

    module.SigmoidFocalLossFunction.forward = staticmethod(forward)
