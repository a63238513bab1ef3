"""Natively `knn`. `driveops.chamfer_distance` gives the means alone."""

from typing import Any

from torch import Tensor, nn

from driveops.compat._common.arguments import require_axes
from driveops.compat._common.nearest_points import nearest_points


class ChamferDistance(nn.Module):
    """Sums each cloud's squared distances, and reduces those sums over the batch.

    It returns that loss for each direction asked for, and then a tuple of each direction's squared distances
    and indices. Ties go to the lowest index, and a point that is not finite is infinitely far.
    """

    def forward(
        self,
        source_cloud: Tensor,
        target_cloud: Tensor,
        bidirectional: bool | None = False,
        reverse: bool | None = False,
        reduction: str | None = "mean",
    ) -> tuple[Any, ...]:
        require_axes(
            "ChamferDistance", source_cloud=(source_cloud, "B, N, D"), target_cloud=(target_cloud, "B, M, D")
        )
        if reduction not in ("mean", "sum", None):
            raise ValueError(f"ChamferDistance: reduction must be 'mean', 'sum' or None, got {reduction!r}")
        there, back = (source_cloud, target_cloud), (target_cloud, source_cloud)
        directions = [there, back] if bidirectional else [back if reverse else there]
        nearest = [nearest_points(*clouds) for clouds in directions]
        losses = [squared_distances.sum(dim=1) for squared_distances, _ in nearest]
        if reduction:
            losses = [loss.mean() if reduction == "mean" else loss.sum() for loss in losses]
        return *losses, tuple(tensor for pair in nearest for tensor in pair)
