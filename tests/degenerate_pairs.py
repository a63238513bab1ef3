"""Pairs of float32 boxes from the families on which other libraries fail, and their exact overlap."""

import math
from fractions import Fraction

import torch


def _between(low, high, count):
    return low + (high - low) * torch.rand(count, dtype=torch.float64)


def _magnitudes(low, high, count):
    return 10 ** _between(low, high, count) * torch.randint(2, (count,)).mul(2).sub(1)


def _ordinary(count):
    """Cars in metres and regions in pixels."""
    unit = torch.where(torch.rand(count) < 0.5, 1, 30)[:, None]
    ranges = (-50, 50), (-50, 50), (1, 12), (0.5, 3)
    places = torch.stack([_between(*bounds, count) for bounds in ranges], dim=1) * unit
    return torch.cat([places, _between(-math.pi, math.pi, count)[:, None]], dim=1).float().double()


def _moved(boxes, along=0, across=0, width=1, height=1, turn=0):
    """`along` and `across` are shares of the box's own sides."""
    x, y, w, h, angle = boxes.unbind(dim=1)
    u, v = along * w, across * h
    x, y = x + u * angle.cos() - v * angle.sin(), y + u * angle.sin() + v * angle.cos()
    return torch.stack([x, y, w * width, h * height, angle + turn], dim=1)


def _jittered(boxes, turn=1.0):
    ranges = (-0.6, 0.6), (-0.6, 0.6), (0.6, 1.5), (0.6, 1.5), (-1, 1)
    *others, angle = (_between(*bounds, len(boxes)) for bounds in ranges)
    return _moved(boxes, *others, angle * turn)


def _thinned(boxes, ratio):
    return _moved(boxes, height=boxes[:, 2] / boxes[:, 3] * ratio)


def pairs(family, count):
    a, share = _ordinary(count), _between(0.05, 1, count)
    quarters = torch.randint(-4, 5, (count,))
    if family == "thin":
        a = _thinned(a, _magnitudes(-4, -2, count).abs())
    elif family == "map_coordinates":
        a[:, :2] += _magnitudes(3, 6, count)[:, None]
    elif family == "axis_aligned":
        a = (a * 4).round() / 4
        a[:, 4] = 0
    b = {
        "identical": lambda: (
            a * (1 + torch.randint(-2, 3, a.shape).double() * 2.0**-23 * (share[:, None] < 0.5))
        ),
        "same_rectangle": lambda: _moved(
            torch.where(quarters[:, None] % 2 == 1, a[:, [0, 1, 3, 2, 4]], a),
            turn=quarters.double() * math.pi / 2,
        ),
        "touching": lambda: _moved(a, along=1, across=share.round() * share),
        "shorter": lambda: _moved(a, width=share),
        "moved_along": lambda: _moved(a, along=share),
        "shared_corner": lambda: _moved(a, along=(1 - share) / 2, across=0.25, width=share, height=0.5),
        "nearly_parallel": lambda: _moved(a, along=share - 0.5, turn=_magnitudes(-7, -3, count)),
        "axis_aligned": lambda: (_jittered(a, 0) * 4).round() / 4,
        "thin": lambda: _jittered(a, a[:, 3] / a[:, 2]),
        "sliver": lambda: _thinned(_jittered(a), _magnitudes(-10, -7, count).abs()),
        "zero_size": lambda: _moved(a, width=quarters % 2, height=0),
    }.get(family, lambda: _jittered(a))()
    if family == "tiny":
        unit = torch.cat(
            [_magnitudes(-12, -2, count).abs()[:, None].expand(-1, 4), torch.ones(count, 1)], dim=1
        )
        a, b = a * unit, b * unit
    return a.float(), b.float()


FAMILIES = (
    *(
        "identical",
        "same_rectangle",
        "touching",
        "shorter",
        "moved_along",
        "shared_corner",
        "nearly_parallel",
    ),
    *("axis_aligned", "thin", "sliver", "zero_size", "tiny", "map_coordinates"),
)


# Exact geometry, in Python's integers. A point is (x, y, w), which stands for (x / w, y / w).


def corners(box):
    """Only the sine and cosine are rounded, to float64."""
    ratios = [value.as_integer_ratio() for value in (*box[:4], math.cos(box[4]), math.sin(box[4]))]
    one = max(denominator for _, denominator in ratios)
    x, y, width, height, cos, sin = (numerator * (one // denominator) for numerator, denominator in ratios)
    offsets = [(u * width, v * height) for u, v in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [
        (2 * one * x + u * cos - v * sin, 2 * one * y + u * sin + v * cos, 2 * one * one) for u, v in offsets
    ]


def _edges(polygon):
    return list(zip(polygon, polygon[1:] + polygon[:1], strict=True))


def _area(polygon):
    """In units of 2^-401, far below the minimum area of a float32 box."""
    return sum(((p[0] * q[1] - p[1] * q[0]) << 400) // (p[2] * q[2]) for p, q in _edges(polygon))


def exact_iou(polygon, window):
    sizes = _area(polygon), _area(window)
    if min(sizes) <= 0:
        return 0.0
    common = _area(_clipped(polygon, window))
    return common / (sum(sizes) - common)


def exact_intersection(polygon, window):
    return Fraction(_area(_clipped(polygon, window)), 2**401)


def _clipped(polygon, window):
    """To a convex window."""
    for (x0, y0, w), (x1, y1, _) in _edges(window):
        line = (y0 - y1) * w, (x1 - x0) * w, x0 * y1 - y0 * x1
        depths = [line[0] * x + line[1] * y + line[2] * w for x, y, w in polygon]
        clipped = []
        for (p, from_depth), (q, to_depth) in _edges(list(zip(polygon, depths, strict=True))):
            if from_depth >= 0:
                clipped.append(p)
            if from_depth < 0 < to_depth or to_depth < 0 < from_depth:
                clipped.append([a * abs(to_depth) + b * abs(from_depth) for a, b in zip(p, q, strict=True)])
        polygon = clipped
    return polygon
