import math
from functools import partial

import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.searches import (
    EXTREME_RADII,
    batch_search_case,
    padded_search,
    search_extremes,
    search_op,
    stacked_search_case,
    usual_radius,
)
from driveops_testing.opinfo import Copies, CudaWork, Extremes, SweepBenchmark
from driveops_testing.workloads.points import draw_clouds, first_hits, in_parts, thinned
from driveops_testing.workloads.workload import Workload


def sample_inputs(batch: int, points: int, queries: int, samples: int) -> Arguments:
    return padded_search(batch, points, queries) | {
        "rotations": torch.linalg.qr(torch.randn(batch, queries, 3, 3, dtype=torch.float64)).Q.contiguous(),
        "radius": 1.0,
        "height_range": (-0.5, 1.5),
        "num_samples": samples,
    }


def extremes(n: int) -> Extremes:
    radius, rotations = usual_radius(n), torch.linalg.qr(torch.randn(n * n, 3, 3)).Q
    settings = {
        "rotations": rotations,
        "radius": radius,
        "height_range": (-radius, radius),
        "num_samples": 16,
    }
    needles = {"needles": {"radius": 1e-6, "height_range": (-math.inf, math.inf)}}
    return search_extremes(torch.rand(n * n, 3), settings, EXTREME_RADII | needles)


_CHECKED = {"radius": 2.3, "height_range": (-0.9, 2.6)}


_RADIUS, _HEIGHTS, _NUM_SAMPLES = 1.0, (-0.4, 0.8), 64


def workload(variant: str, sweep: Tensor) -> Workload:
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


OP = search_op(
    "cylinder_query",
    sample_inputs,
    sizes={"samples": 4},
    coordinates=("rotations",),
    batch_is_optional=("points",),
    cuda_work={"forward": CudaWork(launches=2, scratch_bytes=3840)},
    check_cases=[batch_search_case(_CHECKED), stacked_search_case(_CHECKED, samples=9)],
    extremes_func=extremes,
    tenfold=Copies(axes={1: 0, 2: 0}, result=0),
    benchmark=SweepBenchmark(("model", "small"), workload),
)
