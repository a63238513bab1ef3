"""The rule of `nms3d_on_sight`, on top of `radius_pairs`.

A pose is a box's x, y and heading. Poses come in the order of the visit.
"""

import torch
from torch import Tensor

import driveops

_REACH, _TURN = 5.0, 0.523598  # metres and radians: a pair that differs by more is not compared
_OFF_RAY_OF_OTHERS = 100.0  # square metres: what such a pair counts as. No compared pair reaches it.
_BLOCK = 256  # poses whose pairs are listed at once
_NEIGHBOURS = 64  # kept poses that one later pose is compared with at once


def kept_on_sight(poses: Tensor, threshold: float) -> Tensor:
    """Which of `poses` [N, 3] no earlier kept one suppresses, [N]."""
    limit = threshold * threshold
    if limit > _OFF_RAY_OF_OTHERS:
        return torch.arange(len(poses), device=poses.device) == 0
    x, y, _ = poses.unbind(dim=1)
    in_front = x > 1.73205 / 3 * y.abs()  # a cone of 120 degrees
    # The others are kept, and suppress nothing. Rows of zeros, which pad a batch, are on no ray.
    takes_part = ~in_front & (x * x + y * y > 0) & poses.isfinite().all(dim=1) & (limit > 0)
    return (~takes_part).masked_scatter(takes_part, _greedy(poses[takes_part], limit))


def _greedy(poses: Tensor, limit: float) -> Tensor:
    """Settles the first half, then what its kept poses leave of the second. A crowd is never paired up."""
    if len(poses) <= _BLOCK:
        pairs = _near_pairs(poses, poses, None)
        pairs = pairs[:, pairs[0] < pairs[1]]
        pairs = pairs[:, _on_one_ray(poses[pairs[0]], poses[pairs[1]], limit)]
        kept = [True] * len(poses)
        for earlier, later in zip(*pairs.tolist(), strict=True):  # a chain can only be followed link by link
            if kept[earlier]:
                kept[later] = False
        return poses.new_tensor(kept, dtype=torch.bool)
    first, second = poses.chunk(2)
    kept_first = _greedy(first, limit)
    is_left = _spared(first[kept_first], second, limit)
    return torch.cat([kept_first, is_left.masked_scatter(is_left, _greedy(second[is_left], limit))])


def _spared(kept: Tensor, poses: Tensor, limit: float) -> Tensor:
    """Which of `poses` none of `kept` suppresses."""
    later, earlier = _near_pairs(kept, poses, _NEIGHBOURS + 1)
    is_spared = poses.new_ones(len(poses), dtype=torch.bool)
    is_spared[later[_on_one_ray(kept[earlier], poses[later], limit)]] = False
    is_open = is_spared & (later.bincount(minlength=len(poses)) > _NEIGHBOURS)
    if is_open.any():  # these have more neighbours than were listed
        for half in kept.chunk(2):
            rows = (is_open & is_spared).nonzero()[:, 0]
            is_spared[rows] = _spared(half, poses[rows], limit)
    return is_spared


def _near_pairs(points: Tensor, queries: Tensor, max_neighbors: int | None) -> Tensor:
    """`radius_pairs` in a ball around the cylinder of `_REACH` and `_TURN`."""
    scale = points.new_tensor([1 / _REACH, 1 / _REACH, 1 / _TURN])
    return driveops.radius_pairs(points * scale, queries * scale, 1.42, max_neighbors=max_neighbors)


def _on_one_ray(first: Tensor, second: Tensor, limit: float) -> Tensor:
    """For pairs of poses, whether the nearer is less than √limit from the ray through the farther."""
    (xa, ya, heading_a), (xb, yb, heading_b) = first.unbind(dim=1), second.unbind(dim=1)
    off_ray = (xa * yb - ya * xb).square() / (torch.maximum(xa * xa + ya * ya, xb * xb + yb * yb) + 1e-4)
    return (
        (xa * xb + ya * yb > 0)
        & ((xa - xb).square() + (ya - yb).square() < _REACH**2)
        & ((heading_a - heading_b).abs() < _TURN)
        & (off_ray < limit)
    )
