import math

import torch
from torch import Tensor

import driveops
from driveops_testing.families.searches import (
    batch_search_case,
    search_extremes,
    search_op,
    stacked_search,
    stacked_search_case,
    usual_radius,
)
from driveops_testing.opinfo import CudaWork, ErrorInput, Example, Extremes, SweepBenchmark
from driveops_testing.workloads.points import OPERATIONS_PER_DISTANCE, in_parts
from driveops_testing.workloads.workload import Workload

_NUM_KEYPOINTS, _HALF_SIZE, _MAX_NEIGHBORS = 4096, 0.8, 1000


def extremes(n: int) -> Extremes:
    sizes = {"half_size infinite": {"half_size": math.inf}, "half_size 0": {"half_size": 0.0}}
    return search_extremes(torch.rand(n * n, 3), {"half_size": usual_radius(n), "max_neighbors": 16}, sizes)


def workload(variant: str, sweep: Tensor) -> Workload:
    """PV-RCNN++'s keypoints against the raw points. The time includes building the tree."""
    keypoints = sweep[driveops.furthest_point_sample(sweep, min(_NUM_KEYPOINTS, len(sweep) // 4))]

    def ours(points: Tensor, queries: Tensor) -> Tensor:
        return driveops.cube_pairs(points, queries, _HALF_SIZE, max_neighbors=_MAX_NEIGHBORS)

    return Workload(
        f"{len(keypoints):,} keypoints against {len(sweep):,} points, a cube of {2 * _HALF_SIZE} m, "
        f"at most {_MAX_NEIGHBORS:,} neighbours",
        (sweep, keypoints),
        ours,
        _composition,
        operations=ours(sweep, keypoints).shape[1] * OPERATIONS_PER_DISTANCE,
        compiles=False,
        tolerance=0,
    )


def _composition(points: Tensor, queries: Tensor) -> Tensor:
    columns, parts, first = points.T.contiguous()[:, None], [], 0
    for some in in_parts(queries):
        x, y, z = (columns - some.T.contiguous()[..., None]).abs_()
        query, point = (torch.maximum(x, y, out=x).clamp_(min=z) <= _HALF_SIZE).nonzero(as_tuple=True)
        parts.append(torch.stack([query + first, point]))
        first += len(some)
    pairs = torch.cat(parts, dim=1)
    counts = pairs[0].bincount()
    places = torch.arange(pairs.shape[1], device=pairs.device) - (counts.cumsum(0) - counts)[pairs[0]]
    return pairs[:, places < _MAX_NEIGHBORS]


OP = search_op(
    "cube_pairs",
    lambda **sizes: stacked_search(**sizes) | {"half_size": 1.0, "max_neighbors": 3, "padded": True},
    sizes={},
    options=({}, {"half_size": 2.0, "max_neighbors": 40}),
    optional=("point_counts", "query_counts"),
    cuda_work={"forward": CudaWork(launches=5, cub_calls=1, scratch_bytes=3952)},
    examples=[
        Example(
            "a corner counts, and the cut is by index",
            {
                "points": torch.tensor([[0, 0, 1.25], [1, -1, 1], [0, 0.5, 0], [0, 0, 0]]),
                "queries": torch.zeros(1, 3),
                "half_size": 1.0,
                "max_neighbors": 2,
            },
            result=torch.tensor([[0, 0], [1, 2]]),
        )
    ],
    error_inputs=[
        ErrorInput({"half_size": -1.0}, "half_size must be at least 0, got -1"),
        ErrorInput({"half_size": math.nan}, "half_size must be at least 0, got nan"),
        ErrorInput({"max_neighbors": None}, "max_neighbors must be given for a padded result"),
    ],
    check_cases=[
        batch_search_case({"half_size": 3, "max_neighbors": None, "padded": False}),
        stacked_search_case({"half_size": 1.5, "max_neighbors": 9}),
    ],
    extremes_func=extremes,
    benchmark=SweepBenchmark(("model", "small"), workload),
)
