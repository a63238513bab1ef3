import torch
from torch import Tensor

import driveops
from driveops_testing.families.searches import (
    EXTREME_RADII,
    batch_search_case,
    padded_search,
    search_extremes,
    search_op,
    stacked_search_case,
    usual_radius,
)
from driveops_testing.opinfo import CudaWork, Extremes, Growth, SweepBenchmark
from driveops_testing.workloads.libraries import CUDA, from_mmcv
from driveops_testing.workloads.points import OPERATIONS_PER_DISTANCE, first_hits, in_parts, scipy_nearest
from driveops_testing.workloads.workload import Function, Results, Workload


def extremes(n: int) -> Extremes:
    shell = {"a thin shell": {"radius": 0.5, "min_radius": 0.4999}}
    settings = {"radius": usual_radius(n), "num_samples": 16}
    return search_extremes(torch.rand(n * n, 3), settings, EXTREME_RADII | shell)


_RADIUS, _NUM_SAMPLES = 0.2, 16


def workload(variant: str, sweep: Tensor) -> Workload:
    """The sweep against itself. Every contender's time includes building its tree."""
    num_hits = int(_count_hits(driveops.ball_query(sweep, sweep, _RADIUS, _NUM_SAMPLES)).sum())
    return Workload(
        f"{len(sweep):,} points against themselves, radius {_RADIUS} m, {_NUM_SAMPLES} samples",
        (sweep,),
        lambda points: driveops.ball_query(points, points, _RADIUS, _NUM_SAMPLES),
        _composition,
        operations=num_hits * OPERATIONS_PER_DISTANCE,
        libraries={
            "SciPy": scipy_nearest(sweep, _NUM_SAMPLES, _RADIUS),
            "mmcv": from_mmcv("ball_query", _as_ours, CUDA),
        },
        compiles=False,
        common_ground={"SciPy": _numbers_of_hits, "mmcv": _numbers_of_first_hits},
    )


def _composition(points: Tensor) -> Tensor:
    """`cdist` would be quicker, but far from the sensor it is too coarse for so small a radius."""
    columns, limit, parts = points.T.contiguous()[:, None], points.new_tensor(_RADIUS).square(), []
    for queries in in_parts(points):
        x, y, z = (columns - queries.T.contiguous()[..., None]).square_()
        parts.append(first_hits(x.add_(y).add_(z) < limit, _NUM_SAMPLES))
    return torch.cat(parts)


def _as_ours(query: Function) -> Function:
    return lambda points: query(0.0, _RADIUS, _NUM_SAMPLES, points[None], points[None])[0]


def _count_hits(indices: Tensor) -> Tensor:
    return (indices[:, 0] >= 0) + (indices != indices[:, :1]).sum(dim=1)


def _numbers_of_hits(ours: Results, theirs: Results) -> tuple[Results, Results]:
    """SciPy finds the nearest points of a ball. Its call that could give the first ones is far slower."""
    return [_count_hits(ours[0])], [theirs[0].isfinite().sum(dim=1)]


def _numbers_of_first_hits(ours: Results, theirs: Results) -> tuple[Results, Results]:
    """A fused multiply-add moves a borderline point, and with it the rest of its ball's indices."""
    return [_count_hits(ours[0])], [_count_hits(theirs[0])]


OP = search_op(
    "ball_query",
    lambda samples, **sizes: padded_search(**sizes) | {"radius": 1.0, "num_samples": samples},
    sizes={"samples": 4},
    options=({}, {"radius": 2.0, "min_radius": 1.5}),
    batch_is_optional=("points",),
    cuda_work={"forward": CudaWork(launches=2, scratch_bytes=3840)},
    check_cases=[
        batch_search_case({"radius": 3}),
        stacked_search_case({"radius": 2.5, "min_radius": 1.5}, samples=9),
    ],
    extremes_func=extremes,
    tenfold=Growth.ONE_LARGE_CLOUD,
    benchmark=SweepBenchmark(("model", "small"), workload),
)
