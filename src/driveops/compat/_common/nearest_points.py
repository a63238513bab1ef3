"""One direction of a Chamfer distance, for the libraries that give each point's own."""

from torch import Tensor

import driveops


def nearest_points(rows: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Squared distances and indices, `[B, N]` each. Without any `others`, both are 0."""
    squared_distances, indices = (each[..., 0] for each in driveops.knn(others, rows, 1))
    if others.shape[1] == 0:
        squared_distances = squared_distances.where(indices >= 0, 0)
    return squared_distances, indices.clamp(min=0)
