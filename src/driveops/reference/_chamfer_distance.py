import torch
from torch import Tensor

from driveops.reference._common.clouds import cloud_sizes
from driveops.reference._common.zeros import linked
from driveops.reference._neighbours import knn


def chamfer_distance(
    points: Tensor,
    targets: Tensor,
    *,
    point_counts: Tensor | None = None,
    target_counts: Tensor | None = None,
) -> Tensor:
    sizes = cloud_sizes(points, point_counts), cloud_sizes(targets, target_counts)
    means = linked(points.new_zeros(len(sizes[0]), 2), points, targets).to(points.dtype)
    clouds = (rows.flatten(0, -2).split(each) for rows, each in zip((points, targets), sizes, strict=True))
    for cloud, (own, other) in enumerate(zip(*clouds, strict=True)):
        means[cloud] = torch.stack([_mean_distance(own, other), _mean_distance(other, own)])
    return means[0] if points.ndim == 2 and point_counts is None else means


def _mean_distance(rows: Tensor, others: Tensor) -> Tensor:
    squared_distances, indices = knn(others, rows[rows.isfinite().all(dim=1)], 1)
    return squared_distances.sum() / (indices >= 0).sum().clamp(min=1)
