from collections.abc import Callable

import torch
from torch import Tensor

from driveops._arguments import choice

_PAIRS_AT_ONCE = 2**14


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False) -> Tensor:
    def as_cuboids(boxes: Tensor) -> Tensor:
        x, y, width, height, angle = boxes.unbind(dim=1)
        return torch.stack([x, y, torch.zeros_like(x), width, height, torch.ones_like(x), angle], dim=1)

    return box_iou_3d(as_cuboids(boxes1), as_cuboids(boxes2), mode=mode, paired=paired)


def box_iou_3d(boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False) -> Tensor:
    first, second, finite = _pairs(boxes1, boxes2, paired)
    rise = second[..., 2] - first[..., 2]
    top = torch.minimum(first[..., 5] / 2, rise + second[..., 5] / 2)
    bottom = torch.maximum(-first[..., 5] / 2, rise - second[..., 5] / 2)
    area = _common_area(first[..., :2], _corners(first), second[..., :2], _corners(second), _clipped_area)
    volumes = (box[..., 3:6].relu().prod(dim=-1) for box in (first, second))
    return _measure(area * (top - bottom).relu(), *volumes, mode=mode).where(finite, torch.nan)


def box_iou_quadrilateral(
    boxes1: Tensor, boxes2: Tensor, *, mode: str = "iou", paired: bool = False
) -> Tensor:
    def from_first_corner(boxes: Tensor) -> Tensor:
        corners = _uncrossed(boxes.unflatten(-1, (4, 2))) - boxes[..., None, :2]
        return corners.where(_area(corners)[..., None, None] >= 0, corners.flip(-2))

    first, second, finite = _pairs(boxes1, boxes2, paired)
    corners1, corners2 = from_first_corner(first), from_first_corner(second)
    area = _common_area(first[..., :2], corners1, second[..., :2], corners2, _area_within_quadrilateral)
    return _measure(area, _area(corners1), _area(corners2), mode=mode).where(finite, torch.nan)


def _pairs(boxes1: Tensor, boxes2: Tensor, paired: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The two sides, with zeros for the boxes that are not finite, and which pairs have no such box."""
    first, second = (boxes1, boxes2) if paired else (boxes1[:, None], boxes2[None])
    finite1, finite2 = (boxes.isfinite().all(dim=-1, keepdim=True) for boxes in (first, second))
    return first.where(finite1, 0), second.where(finite2, 0), (finite1 & finite2)[..., 0]


def _measure(common: Tensor, *sizes: Tensor, mode: str) -> Tensor:
    counts = (common > 0) & (sizes[0] > 0) & (sizes[1] > 0)
    divisors = {"iou": sizes[0] + sizes[1] - common, "iof": sizes[0], "intersection": torch.ones_like(common)}
    choice("box_iou", "mode", mode, tuple(divisors))
    return (common / divisors[mode].where(counts, 1)).where(counts, 0)


def _corners(boxes: Tensor) -> Tensor:
    """`[..., 4, 2]`, anticlockwise, from the centre."""
    along = boxes[..., 3:4] / 2 * boxes.new_tensor([-1, 1, 1, -1])
    across = boxes[..., 4:5] / 2 * boxes.new_tensor([-1, -1, 1, 1])
    cos, sin = boxes[..., 6:].cos(), boxes[..., 6:].sin()
    return torch.stack([along * cos - across * sin, along * sin + across * cos], dim=-1)


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _area(corners: Tensor) -> Tensor:
    return _cross(corners, corners.roll(-1, dims=-2)).sum(dim=-1) / 2


def _to_neighbours(corners: Tensor) -> tuple[Tensor, Tensor]:
    """From each corner to the next, and to the one before."""
    return corners.roll(-1, dims=-2) - corners, corners.roll(1, dims=-2) - corners


def _uncrossed(corners: Tensor) -> Tensor:
    """A ring that turns twice each way crosses itself, and goes round its hull once two corners swap."""
    turns = _cross(*_to_neighbours(corners)).sign()[..., None, None].unbind(dim=-3)
    crosses = (turns[0] * turns[2] < 0) & (turns[1] * turns[3] < 0)
    hull = corners[..., [0, 2, 1, 3], :].where(turns[0] != turns[1], corners[..., [0, 1, 3, 2], :])
    return hull.where(crosses, corners)


def _common_area(
    origin1: Tensor,
    corners1: Tensor,
    origin2: Tensor,
    corners2: Tensor,
    clip: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Of polygons `[..., 4, 2]` around their origins `[..., 2]`. Pairs far apart are not clipped."""
    offsets = origin2 - origin1
    reach = corners1.norm(dim=-1).amax(dim=-1) + corners2.norm(dim=-1).amax(dim=-1)
    near = offsets.norm(dim=-1) <= reach
    windows = corners1.expand(*near.shape, 4, 2)[near]
    polygons = corners2.expand(*near.shape, 4, 2)[near] + offsets[near][:, None]
    parts = map(clip, polygons.split(_PAIRS_AT_ONCE), windows.split(_PAIRS_AT_ONCE))
    return torch.zeros_like(reach).masked_scatter(near, torch.cat(list(parts)))


def _area_within_quadrilateral(polygon: Tensor, window: Tensor) -> Tensor:
    """A window with a corner that is concave, or nearly straight, is cut in two triangles from there."""
    onwards, back = _to_neighbours(window.detach())
    sines = (_cross(onwards, back) / onwards.norm(dim=-1) / back.norm(dim=-1)).nan_to_num(1)
    min_sine, corner = sines.min(dim=1)
    is_cut = min_sine < 1e-3
    window = window.where((corner % 2 == 0)[:, None, None], window.roll(1, dims=1))
    area = _clipped_area(polygon, window[:, [0, 1, 2, 2]].where(is_cut[:, None, None], window))
    return area.index_put(
        (is_cut,), _clipped_area(polygon[is_cut], window[is_cut][:, [0, 2, 3]]), accumulate=True
    )


def _clipped_area(polygon: Tensor, window: Tensor) -> Tensor:
    """Sutherland and Hodgman's clipping to a convex window, with fixed shapes: each side doubles the corners.

    A corner outside a side moves onto it, where a detour adds no area. It is followed by the point at which
    its edge crosses the side, or else by itself.
    """
    apart = torch.zeros(len(polygon), dtype=torch.bool, device=polygon.device)
    for start, end in zip(window.unbind(dim=1), window.roll(-1, dims=1).unbind(dim=1), strict=True):
        side = (end - start)[:, None]
        depth = _cross(side, polygon - start[:, None])
        next_depth, next_corner = depth.roll(-1, dims=1), polygon.roll(-1, dims=1)
        crosses = (depth < 0) != (next_depth < 0)
        share = depth / (depth - next_depth).where(crosses, 1)
        inside = polygon.where(depth[..., None] >= 0, start[:, None])
        crossing = torch.lerp(polygon, next_corner, share[..., None]).where(crosses[..., None], inside)
        apart = apart | (depth < 0).all(dim=1)
        polygon = torch.stack([inside, crossing], dim=2).flatten(1, 2)
    area = _area(polygon)
    # What is left of polygons that are apart lies along the window's sides, and has an area only by rounding.
    rounding = 64 * torch.finfo(area.dtype).eps * window.square().sum(dim=-1).amax(dim=-1)
    return area.where(~apart & (area > rounding), 0)
