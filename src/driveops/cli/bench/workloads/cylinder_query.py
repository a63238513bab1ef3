from functools import partial

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._points import draw_clouds, first_hits, in_parts, thinned

VARIANTS = (
    "model",
    "small",
)

_RADIUS, _HEIGHTS, _NUM_SAMPLES = 1.0, (-0.4, 0.8), 64


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
    """About GraspNet's counts, with its cylinders twenty times as large for a street."""
    points = draw_clouds(sweep, 1, 20_480)
    queries = thinned(points, 20)[0]
    return Workload(
        f"{points.shape[1]:,} points, {len(queries):,} cylinders 2 m wide and 1.2 m high, 64 samples",
        (points[0], queries, torch.linalg.qr(torch.randn(len(queries), 3, 3)).Q.contiguous()),
        partial(driveops.cylinder_query, radius=_RADIUS, height_range=_HEIGHTS, num_samples=_NUM_SAMPLES),
        _composition,
        operations=points.numel(),  # a tree can spare most points all but a look
        compiles=False,
        tolerance=0.05,
    )


def _composition(points: Tensor, queries: Tensor, rotations: Tensor) -> Tensor:
    columns, parts = points.T.contiguous(), []
    for centres, axes in zip(in_parts(queries), in_parts(rotations), strict=True):
        height, across, up = (axes.mT @ (columns - centres[..., None])).unbind(dim=1)
        hits = (across.square() + up.square() < _RADIUS**2) & (height > _HEIGHTS[0]) & (height < _HEIGHTS[1])
        parts.append(first_hits(hits, _NUM_SAMPLES))
    return torch.cat(parts)
