from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from driveops.reference._common.clouds import arithmetic_dtype, cloud_sizes, squared_distances


def furthest_point_sample(
    points: Tensor,
    num_samples: int,
    *,
    point_counts: Tensor | None = None,
    sample_counts: Tensor | None = None,
) -> Tensor:
    sizes = cloud_sizes(points, point_counts)
    counts = [num_samples] * len(sizes) if sample_counts is None else sample_counts.tolist()
    rows = points.flatten(0, -2).to(arithmetic_dtype(points))
    samples, start = rows.new_empty(sum(counts), dtype=torch.int64), 0
    for own, size in zip(samples.split(counts), sizes, strict=True):
        cloud = rows[start : start + size]
        own[:] = _greedy(cloud.isfinite().all(dim=1), partial(_distances_from, cloud), len(own))
        own += (own >= 0) * (0 if point_counts is None else start)
        start += size
    is_flat = sample_counts is not None or (points.ndim == 2 and point_counts is None)
    return samples if is_flat else samples.view(len(sizes), num_samples)


def furthest_point_sample_from_distances(distances: Tensor, num_samples: int) -> Tensor:
    samples = distances.new_empty(len(distances), num_samples, dtype=torch.int64)
    for own, matrix in zip(samples, distances, strict=True):
        own[:] = _greedy(~matrix.diagonal().isnan(), matrix.__getitem__, num_samples)
    return samples


def _distances_from(cloud: Tensor, index: Tensor) -> Tensor:
    return squared_distances(cloud[index][None], cloud)[0]


def _greedy(is_present: Tensor, distances_from: Callable[[Tensor], Tensor], num_samples: int) -> Tensor:
    present = is_present.nonzero()[:, 0]
    samples = present.new_full((num_samples,), -1)
    min_distances = torch.full_like(
        present, torch.inf, dtype=torch.float16
    )  # which takes on the distances' dtype
    for sample in range(num_samples if len(present) else 0):
        samples[sample] = present[min_distances.argmax()]  # the first of equal ones
        distances = distances_from(samples[sample])
        min_distances = min_distances.fmin(
            distances if len(present) == len(distances) else distances[present]
        )
    return samples
