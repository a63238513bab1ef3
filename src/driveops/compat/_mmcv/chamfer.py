"""mmcv's Chamfer distance, which gives each point's own."""

import torch
from torch import Tensor

import driveops
from driveops import grad
from driveops.compat._common.arguments import require_axes, widened
from driveops.compat._common.buffers import fill
from driveops.compat._common.nearest_points import nearest_points

__all__ = ["chamfer_distance_backward", "chamfer_distance_forward"]


def chamfer_distance_forward(
    xyz1: Tensor, xyz2: Tensor, dist1: Tensor, dist2: Tensor, idx1: Tensor, idx2: Tensor
) -> None:
    """Natively `knn`. Ties go to the lowest index, and every column counts, where mmcv reads two."""
    name = "chamfer_distance_forward"
    require_axes(name, xyz1=(xyz1, "B, N, D"), xyz2=(xyz2, "B, M, D"))
    there, back = nearest_points(xyz1, xyz2), nearest_points(xyz2, xyz1)
    fill(name, dist1=(dist1, there[0]), idx1=(idx1, there[1]), dist2=(dist2, back[0]), idx2=(idx2, back[1]))


def chamfer_distance_backward(
    xyz1: Tensor,
    xyz2: Tensor,
    idx1: Tensor,
    idx2: Tensor,
    grad_dist1: Tensor,
    grad_dist2: Tensor,
    grad_xyz1: Tensor,
    grad_xyz2: Tensor,
) -> None:
    name = "chamfer_distance_backward"
    require_axes(
        name,
        xyz1=(xyz1, "B, N, D"),
        xyz2=(xyz2, "B, M, D"),
        idx1=(idx1, "B, N"),
        idx2=(idx2, "B, M"),
        grad_dist1=(grad_dist1, "B, N"),
        grad_dist2=(grad_dist2, "B, M"),
    )
    first, second = widened(name, "xyz1", xyz1), widened(name, "xyz2", xyz2)
    own1, onto2 = _gradients(first, second, idx1, grad_dist1)
    own2, onto1 = _gradients(second, first, idx2, grad_dist2)
    fill(name, grad_xyz1=(grad_xyz1, own1 + onto1), grad_xyz2=(grad_xyz2, own2 + onto2))


def _gradients(rows: Tensor, others: Tensor, nearest: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
    """Of one direction."""
    if others.shape[1] == 0:
        return torch.zeros_like(rows), torch.zeros_like(others)
    terms = 2 * upstream[..., None] * (rows - driveops.group_points(others, nearest))
    return terms, grad.group_points_backward(-terms, others.shape, nearest)
