"""The one compiled step of mmcv's differentiable IoU, whose wrapper does the rest in torch."""

import torch
from torch import Tensor

from driveops.compat._common.arguments import require_axes
from driveops.interop import needs_float64

__all__ = ["diff_iou_rotated_sort_vertices_forward"]

_CORNERS = 8  # of two rectangles, and the maximum for their intersection


@needs_float64
def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, mask: Tensor, num_valid: Tensor) -> Tensor:
    """Puts the corners of the intersection of two rectangles in order.

    Args:
        vertices: `[B, N, 24, 2]`, from the polygon's centre: 8 corners, and then 16 crossings of edges.
        mask: `[B, N, 24]`: which of them are on the polygon.
        num_valid: not needed.

    Returns:
        `[B, N, 9]` int32: the polygon by rising angle from +x, its first corner again, and then a crossing
        that does not exist, which the wrapper has set to zero. Fewer than three corners leave only that.
    """
    name = "diff_iou_rotated_sort_vertices_forward"
    require_axes(name, vertices=(vertices, "B, N, 24, 2"), mask=(mask, "B, N, 24"))
    vertices, mask = vertices.detach().double(), mask.bool()
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]).remainder(2 * torch.pi)
    ring = angles.where(mask, torch.inf).argsort(dim=-1, stable=True)
    corners = _distinct_slots(vertices.take_along_dim(ring[..., None], dim=2), mask.sum(dim=-1, keepdim=True))

    count = (corners >= 0).sum(dim=-1, keepdim=True)
    slots = torch.arange(_CORNERS + 1, device=mask.device)
    closed = ring.gather(-1, corners.clamp(min=0).gather(-1, slots % count.clamp(min=1)))
    padding = _CORNERS + mask[..., _CORNERS:].byte().argmin(dim=-1, keepdim=True)
    return closed.where((slots <= count) & (count >= 3), padding).int()


def _distinct_slots(ring: Tensor, count: Tensor) -> Tensor:
    """`[B, N, 8]`: the ascending slots of the distinct corners among the first `count` of `ring`, then -1.

    Where edges coincide, rounding finds a corner several times over. So those that are furthest from the one
    before them stay.
    """
    size = ring.shape[2]
    slots = torch.arange(size, device=ring.device)
    previous = ring.take_along_dim(((slots - 1) % count.clamp(min=1))[..., None], dim=2)
    gaps, chosen = (ring - previous).abs().sum(dim=-1).where(slots < count, 0).topk(_CORNERS)
    rising = chosen.where(gaps > 0, size).sort().values
    return rising.where(rising < size, -1)
