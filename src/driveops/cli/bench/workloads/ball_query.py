import torch
from torch import Tensor

import driveops
from driveops.cli.bench.libraries import CUDA, from_mmcv
from driveops.cli.bench.workload import Function, Results, Workload
from driveops.cli.bench.workloads._points import OPERATIONS_PER_DISTANCE, first_hits, in_parts, scipy_nearest

VARIANTS = (
    "model",
    "small",
)

_RADIUS, _NUM_SAMPLES = 0.2, 16


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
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
