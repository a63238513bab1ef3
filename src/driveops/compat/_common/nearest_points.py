"""One direction of a Chamfer distance, for the libraries that give each point's own."""

from torch import Tensor

import driveops


def nearest_points(rows: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Squared distances and indices, `[B, N]` each. Without any `others`, both are 0."""
    squared_distances, indices = (each[..., 0] for each in driveops.knn(others, rows, 1))
    has_others = indices.new_full((), others.shape[1]) > 0  # a tensor, or an export would keep the example's
    return squared_distances.where(has_others, 0), indices.clamp(min=0)
