import torch
from torch import Tensor
from torch.nn import functional as F


def group_points(features: Tensor, indices: Tensor) -> Tensor:
    rows = F.pad(features, (0, 0, 0, 1))  # the zeros at -1
    if features.ndim == 2:
        return rows[indices]
    clouds = torch.arange(len(rows), device=rows.device).view(-1, *(1,) * (indices.ndim - 1))
    return rows[clouds, indices]


def interpolate_points(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    return (group_points(features, indices) * weights.where(indices >= 0, 0)[..., None]).sum(dim=-2)
