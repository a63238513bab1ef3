"""A linear layer and its batch norm as one matrix product, over those points that are in a voxel.

The statistics of a linear layer's outputs follow from the mean and the covariance of its inputs, which have
far fewer columns. So the norm is folded into the weight in training too, and only one `[N, C]` tensor is
made. The other points are masked, since dropping them would synchronize with a GPU.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

from driveops._other_devices import needs_float64
from driveops.sparse._padded_batch_norm import update_running_stats, uses_batch_statistics


def linear_and_norm(name: str, linear: nn.Linear, norm: nn.Module, rows: Tensor, is_kept: Tensor) -> Tensor:
    """`norm(linear(rows))`, with the statistics of the kept rows alone.

    Args:
        name: of the caller, for errors.
        rows: `[N, F]`, float32 or float64, with zeros in the rows that are not kept.
        is_kept: `[N, 1]` bool.

    Returns:
        `[N, C]`, with the dtype of `rows`. The rows that are not kept mean nothing.
    """
    if type(linear).forward is not nn.Linear.forward or linear.bias is not None:
        raise ValueError(f"{name}: linear must be a Linear without a bias, got {linear}")
    is_stock = type(norm).forward in (nn.BatchNorm1d.forward, nn.SyncBatchNorm.forward)
    if not is_stock or not isinstance(norm, nn.BatchNorm1d | nn.SyncBatchNorm):
        raise ValueError(f"{name}: norm must be a BatchNorm1d or a SyncBatchNorm, got {type(norm).__name__}")
    if any(hasattr(layer, source) for layer in (linear, norm) for source in ("weight_orig", "weight_g")):
        raise ValueError(
            f"{name}: linear and norm must have weights that no hook computes, since hooks do not run, got "
            "one that is pruned or normalized by a hook. Use torch.nn.utils.parametrize"
        )
    weight = linear.weight.to(rows.dtype)
    if uses_batch_statistics(norm) or norm.running_mean is None or norm.running_var is None:
        mean, variance, update = _batch_statistics(norm, weight, rows, is_kept)
        if update is not None:
            update_running_stats(norm, *update)
        rows, variance, shift = rows - mean.to(rows.dtype), variance.to(rows.dtype), weight.new_zeros(())
    else:
        variance, shift = norm.running_var.to(rows.dtype), -norm.running_mean.to(rows.dtype)
    scale = (variance + norm.eps).rsqrt()
    scale = scale if norm.weight is None else scale * norm.weight
    bias = shift * scale if norm.bias is None else torch.addcmul(norm.bias.to(rows.dtype), shift, scale)
    return F.linear(rows, weight * scale[:, None], bias)


@needs_float64
def _batch_statistics(
    norm: nn.BatchNorm1d | nn.SyncBatchNorm, weight: Tensor, rows: Tensor, is_kept: Tensor
) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor, Tensor] | None]:
    """The mean `[F]` of the rows, the variance `[C]` of the outputs, and what running statistics take.

    It needs float64, because the terms of a variance may nearly cancel.
    """
    weight, rows, num_columns = weight.double(), rows.double(), rows.shape[1]
    # All of one dtype: Inductor cancels the cat against the split, and would misread a promoted part.
    own = torch.cat([(rows.T @ rows).flatten(), rows.sum(dim=0), is_kept.sum(dim=0, dtype=rows.dtype)])
    products, sums, count = _over_ranks(norm, own).split([num_columns**2, num_columns, 1])
    count = count[0].detach()
    divisor = count.clamp(min=1)
    mean = sums / divisor
    scatter = products.view(num_columns, num_columns) - sums[:, None] * mean
    squares = ((weight @ scatter) * weight).sum(dim=1).clamp(min=0)
    is_tracked = norm.training and norm.track_running_stats
    return mean, squares / divisor, (weight @ mean, squares / (count - 1), count > 1) if is_tracked else None


def _over_ranks(norm: nn.Module, sums: Tensor) -> Tensor:
    if isinstance(norm, nn.SyncBatchNorm) and norm.training and dist.is_available() and dist.is_initialized():
        total: Tensor = _SumOverRanks.apply(sums, norm.process_group)
        return total
    return sums


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so the gradient is a sum over the ranks too."""

    @staticmethod
    def forward(ctx: Any, terms: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, terms.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradient, ctx.group), None
