"""Gathers of point features `[B, C, N]` at indices `[B, M]` or `[B, M, S]`, into the caller's buffer."""

import torch
from torch import Tensor

from driveops.compat._common.arguments import require_axes, require_shape, widened


def _for_each_channel(operator: str, points: Tensor, idx: Tensor, argument: str, groups: Tensor) -> Tensor:
    """`[B, C, M * S]`, for torch's gather: the native one reads rows, so it would need two transposes."""
    require_axes(operator, points=(points, "B, C, N"), idx=(idx, "B, M, S" if idx.ndim > 2 else "B, M"))
    require_shape(operator, argument, groups, *points.shape[:2], *idx.shape[1:])
    return idx.flatten(1).long()[:, None].expand(-1, points.shape[1], -1)


def gather(operator: str, points: Tensor, idx: Tensor, out: Tensor) -> None:
    """Under autocast the features may be half, while OpenPCDet's buffer is always float32."""
    index = _for_each_channel(operator, points, idx, "out", out)
    if torch.compiler.is_compiling():  # `out=` takes no dynamic sizes
        out.copy_(points.detach().gather(2, index).view(out.shape))
    else:
        torch.gather(points.detach().to(out.dtype), 2, index, out=out.view(index.shape))


def scatter_add(operator: str, grad_out: Tensor, idx: Tensor, grad_points: Tensor) -> None:
    index = _for_each_channel(operator, grad_points, idx, "grad_out", grad_out)
    sums = widened(operator, "grad_points", grad_points)
    grad_points.copy_(sums.scatter_add_(2, index, grad_out.flatten(2).to(sums.dtype)))
