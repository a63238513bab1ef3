"""What the references of the point operators share. Their indices follow from rounding, so they compute in
the dtype of their input, or in float32 for a half type."""

import torch
from torch import Tensor


def arithmetic_dtype(*tensors: Tensor) -> torch.dtype:
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32


def cloud_sizes(points: Tensor, counts: Tensor | None) -> list[int]:
    if counts is not None:
        return counts.tolist()
    return [points.shape[1]] * len(points) if points.ndim == 3 else [len(points)]


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """`[M, N]`, summed column by column."""
    total = (points[:, 0] - queries[:, :1]).square()
    for column in range(1, points.shape[1]):
        total += (points[:, column] - queries[:, column, None]).square()
    return total
