"""The sigmoid focal loss, which mx_driving and mmcv define alike.

With z the logit of the target's class, or minus the logit of any other, each term is
`-factor * sigmoid(-z) ** gamma * log(sigmoid(z))`. The logarithm is taken from z, so it never saturates.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.compat._common.arguments import Number, require_axes, require_shape, widened
from driveops.compat._common.content import refuse_content

_NAME = "sigmoid_focal_loss"


def _margins(
    input: Tensor, target: Tensor, weight: Tensor | None, alpha: float
) -> tuple[Tensor, Tensor, Tensor]:
    """z, the factor, and whether the class is the target, each `[N, C]`."""
    require_axes(_NAME, input=(input, "N, C"), target=(target, "N"))
    if target.is_floating_point():
        raise ValueError(f"{_NAME}: target must be of integers, got {target.dtype}")
    logits, num_classes = widened(_NAME, "input", input), input.shape[1]
    is_target = target[:, None] == torch.arange(num_classes, device=target.device)
    factor = torch.full_like(logits, 1 - alpha).masked_fill_(is_target, alpha)
    if weight is not None and weight.numel() > 0:
        require_shape(_NAME, "weight", weight, num_classes)
        factor *= weight.detach().to(logits).where(is_target, 1).prod(dim=1, keepdim=True)
    message = f"{_NAME}: target must be at most the number of classes, which means background"
    factor = refuse_content(factor, target[:, None] > num_classes, message)
    return logits.where(is_target, -logits), factor, is_target


def _losses(input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> Tensor:
    margin, factor, _ = _margins(input, target, weight, alpha)
    return factor * (-margin).sigmoid().pow(gamma) * -F.logsigmoid(margin)


def _derivatives(input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> Tensor:
    margin, factor, is_target = _margins(input, target, weight, alpha)
    right, wrong = margin.sigmoid(), (-margin).sigmoid()
    log_right = F.logsigmoid(margin).clamp(min=torch.finfo(margin.dtype).min)  # so that 0 log 0 is 0
    by_margin = factor * wrong.pow(gamma) * (gamma * right * log_right - wrong)
    return by_margin.where(is_target, -by_margin)


class _Losses(torch.autograd.Function):
    """Keeps only its inputs. Autograd would keep several `[N, C]`, and give NaN for `0 ** gamma` below 1."""

    generate_vmap_rule = True
    forward = staticmethod(_losses)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.gamma, ctx.alpha = inputs[3:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None, None]:
        input, target, weight = ctx.saved_tensors
        return grad * _derivatives(input, target, weight, ctx.gamma, ctx.alpha), None, None, None, None


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: Number = 2.0,
    alpha: Number = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For logits `[N, C]` and classes `[N]`. A row is scaled by `weight[target]`, and the mean is over N.

    A target of C, or a negative one, is background: its row has no positive, and a weight of 1.

    A target above C raises, or gives NaN on CUDA. It is exact for large logits: a negative at 20 costs 15,
    where mmcv gives 65.5. The mean of no rows is 0.
    """
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{_NAME}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    losses: Tensor = _Losses.apply(input, target, weight, float(gamma), float(alpha))
    if reduction != "none":
        losses = losses.sum() / (max(len(input), 1) if reduction == "mean" else 1)
    return losses.to(input.dtype)


class SigmoidFocalLossFunction:
    apply = staticmethod(sigmoid_focal_loss)


@torch.no_grad()
def write_losses(
    input: Tensor, target: Tensor, weight: Tensor | None, output: Tensor, gamma: float, alpha: float
) -> None:
    """Overwrites `output` with the unreduced losses. An empty `weight` is none."""
    require_shape(_NAME, "output", output, *input.shape)
    output.copy_(_losses(input, target, weight, gamma, alpha))


@torch.no_grad()
def write_derivatives(
    input: Tensor, target: Tensor, weight: Tensor | None, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """Overwrites `grad_input` with each loss's derivative by its logit. An empty `weight` is none."""
    require_shape(_NAME, "grad_input", grad_input, *input.shape)
    grad_input.copy_(_derivatives(input, target, weight, gamma, alpha))
