"""mx_driving's geometry of trajectories and lane lines."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.compat._common.arguments import require_axes, require_columns, require_shape, widened


@torch.no_grad()
def cal_anchors_heading(anchors: Tensor, origin_pos: Tensor | None = None) -> Tensor:
    """`[B, A, T]`: the direction of the latest step that gained more than 0.1 in x or in y, or else 0.

    It takes empty inputs.
    """
    name = "cal_anchors_heading"
    require_axes(name, anchors=(anchors, "B, A, T, 2"))
    points = widened(name, "anchors", anchors)
    origins = points.new_zeros(points.shape[0], 2) if origin_pos is None else origin_pos.to(points)
    require_shape(name, "origin_pos", origins, points.shape[0], 2)
    steps = points.diff(dim=2, prepend=origins[:, None, None].expand(-1, points.shape[1], 1, 2))
    headings = F.pad(torch.atan2(steps[..., 1], steps[..., 0]), (1, 0))  # index 0 is before the first step
    step_numbers = torch.arange(1, steps.shape[2] + 1, device=steps.device)
    latest = step_numbers.where((steps > 0.1).any(dim=3), 0).cummax(dim=2).values
    return headings.gather(2, latest).to(anchors.dtype)


def _rows(values: Tensor, index: Tensor) -> Tensor:
    """Of `[..., M, C]`, the rows `[..., K]`."""
    return values.gather(-2, index[..., None].expand(*index.shape, values.shape[-1]))


def _nearest_vertices(points: Tensor, line: Tensor) -> Tensor:
    """`[..., K]` indices into `line`; 0 for a point that is not finite."""
    count = math.prod(points.shape[:-2])
    vertices, queries = (F.pad(rows, (0, 1)).reshape(count, rows.shape[-2], 3) for rows in (line, points))
    return driveops.knn(vertices, queries, 1)[1].clamp(min=0).view(points.shape[:-1])


def cartesian_to_frenet(pt: Tensor, poly_line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each point, the two ends of a segment at its nearest vertex, and (arc length, offset to the left).

    `pt` is `[..., K, 2]`, like each result, and `poly_line` is `[..., M, 2]`.

    It has gradients. The first of equally near vertices wins.
    """
    name = "cartesian_to_frenet"
    require_columns(name, "pt", pt, 2)
    require_columns(name, "poly_line", poly_line, 2)
    if min(pt.ndim, poly_line.ndim) < 2 or pt.shape[:-2] != poly_line.shape[:-2] or poly_line.shape[-2] < 2:
        raise ValueError(
            f"{name}: pt and poly_line must be [..., K, 2] and [..., 2 or more, 2] with equal leading axes, "
            f"got {list(pt.shape)} and {list(poly_line.shape)}"
        )
    points, line = widened(name, "pt", pt), widened(name, "poly_line", poly_line)
    with torch.no_grad():
        nearest = _nearest_vertices(points, line)
        vertex, previous = _rows(line, nearest), _rows(line, (nearest - 1).clamp(min=0))
        is_before = ((points - vertex) * (previous - vertex)).sum(dim=-1) > 0
        segment = (nearest - is_before.long()).clamp(max=line.shape[-2] - 2)

    start, end = _rows(line, segment), _rows(line, segment + 1)
    lengths = line.diff(dim=-2).norm(dim=-1, keepdim=True)
    arcs = F.pad(lengths.cumsum(dim=-2), (0, 0, 1, 0))
    along_x, along_y = ((end - start) / _rows(lengths, segment).clamp(1e-5, 1e10)).split(1, dim=-1)
    x, y = (points - start).split(1, dim=-1)
    frenet = torch.cat([_rows(arcs, segment) + x * along_x + y * along_y, y * along_x - x * along_y], dim=-1)
    return start.to(poly_line.dtype), end.to(poly_line.dtype), frenet.to(pt.dtype)


class CalAnchorsHeading:
    apply = staticmethod(cal_anchors_heading)


class CartesianToFrenet:
    apply = staticmethod(cartesian_to_frenet)
