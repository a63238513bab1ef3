"""Masked batch norm over the active rows of a padded tensor. It does not synchronize to count them."""

import torch
from torch import Tensor

from driveops._torch_internals import BatchNorm


def uses_batch_statistics(norm: BatchNorm) -> bool:
    return norm.training or norm.running_mean is None


def padded_batch_norm(norm: BatchNorm, features: Tensor, is_site: Tensor) -> Tensor:
    """What `norm` gives for `features[is_site]`, with zeros in the other rows."""
    if type(norm).forward is not BatchNorm.forward:
        raise ValueError(
            f"SparseSequential: a batch norm that trains on a padded tensor must be a BatchNorm1d, got "
            f"{type(norm).__name__}, whose statistics would include the padding"
        )
    is_site = is_site[:, None]
    rows = features.to(torch.promote_types(features.dtype, torch.float32)).where(is_site, 0)
    count = is_site.sum().to(rows.dtype)
    mean = rows.sum(dim=0) / count.clamp(min=1)
    centred = (rows - mean).where(is_site, 0)
    squares = centred.square().sum(dim=0)
    if norm.training and norm.track_running_stats:
        update_running_stats(norm, mean, squares / (count - 1), count > 1)
    normed = centred * (squares / count.clamp(min=1) + norm.eps).rsqrt()
    if norm.weight is not None:
        normed = normed * norm.weight
    if norm.bias is not None:
        normed = normed + norm.bias
    return normed.where(is_site, 0).to(features.dtype)


@torch.no_grad()
def update_running_stats(norm: BatchNorm, mean: Tensor, variance: Tensor, has_enough: Tensor) -> None:
    """A batch with too few sites, or the NaN of an overflow, leaves the running statistics as they are."""
    num_batches, running_mean, running_var = norm.num_batches_tracked, norm.running_mean, norm.running_var
    if num_batches is None or running_mean is None or running_var is None:
        return
    counts = has_enough & variance.isfinite().all()
    num_batches.add_(counts)
    momentum = 1 / num_batches.to(mean.dtype) if norm.momentum is None else norm.momentum
    for running, own in (running_mean, mean), (running_var, variance):
        running.add_(((own - running) * momentum).where(counts, 0))
