import math

import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.families.clouds import positions
from driveops_testing.opinfo import CheckCase, CudaWork, ErrorInput, Example, Extremes, OpInfo, SweepBenchmark
from driveops_testing.workloads.points import OPERATIONS_PER_CELL
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Workload, random_features

_BATCH_SIZE, _NUM_ROIS, _NUM_KEYPOINTS, _HALF_SIZE, _GRID_SIZE = 2, 128, 4096, 1.6, 3


def sample_inputs(points: int, queries: int, pairs: int, channels: int) -> Arguments:
    """Some pairs are padding or outside the cube. In half of the draws they are sorted, as a search's are."""
    query, point = (torch.randint(-1, count, (pairs,)) for count in (queries, points))
    if torch.rand(()) < 0.5:
        query = query[(query % (queries + 1)).argsort()]
    return {
        "features": torch.randn(points, channels, dtype=torch.float64),
        "points": positions(points),
        "queries": positions(queries),
        "pairs": torch.stack([query, point]),
        "half_size": 3.0,
        "grid_size": (2, 1, 3),
    }


def _with_own_cells(arguments: Arguments) -> Arguments:
    return arguments | {"cells": torch.randint(-1, 6, arguments["pairs"].shape[1:])}


def extremes(n: int) -> Extremes:
    usual = sample_inputs(points=n * n, queries=n * n, pairs=16 * n * n, channels=16)
    crowded: Arguments = {"pairs": 0 * usual["pairs"], "queries": usual["points"]}
    changes = {"one pair throughout": crowded, "its first": crowded | {"mode": "first"}}
    return Extremes(usual, changes | equal_and_outlier(usual, "points", "queries"), ("features",))


def _keypoints_and_grid_points(sweep: Tensor) -> tuple[Tensor, Tensor]:
    """Keypoints lie within 1.6 m of the ball around a RoI, which is the size of a car."""
    centres = sweep[torch.randperm(len(sweep))[: min(_NUM_ROIS, math.ceil(len(sweep) / 128))]]
    size = torch.tensor([4.5, 2, 1.6])
    near = sweep[driveops.knn(centres, sweep, 1)[0][:, 0].sqrt() < size.norm() / 2 + 1.6]
    steps = (torch.arange(6) - 2.5) / 6
    grid_points = centres[:, None] + torch.cartesian_prod(steps, steps, steps) * size
    return near[driveops.furthest_point_sample(near, min(_NUM_KEYPOINTS, len(near)))], grid_points.flatten(
        0, 1
    )


def workload(variant: str, sweep: Tensor) -> Workload:
    """The wider of PV-RCNN++'s two RoI grid poolings, in training on Waymo. Both sides get the pairs."""
    samples = list(zip(*(_keypoints_and_grid_points(sweep) for _ in range(_BATCH_SIZE)), strict=True))
    keypoints, queries = map(torch.cat, samples)
    point_counts, query_counts = (torch.tensor([len(cloud) for cloud in clouds]) for clouds in samples)
    pairs = driveops.cube_pairs(
        keypoints, queries, _HALF_SIZE, point_counts=point_counts, query_counts=query_counts
    )
    features = random_features(len(keypoints), channels(variant, 30))
    return Workload(
        f"{len(queries):,} grid points with {pairs.shape[1]:,} neighbours among {len(keypoints):,} "
        f"keypoints, 27 cells, C {features.shape[1]}, first",
        (features, keypoints, queries, pairs),
        _ours,
        lambda *inputs: _composition(*inputs)[0],
        operations=pairs.shape[1] * OPERATIONS_PER_CELL,
    )


def _ours(features: Tensor, points: Tensor, queries: Tensor, pairs: Tensor) -> Tensor:
    return driveops.vector_pool(features, points, queries, pairs, _HALF_SIZE, _GRID_SIZE, mode="first")[0]


def _composition(features: Tensor, points: Tensor, queries: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The first neighbours' features and offsets. A last row of zeros stands for an empty cell."""
    (query, point), size = pairs, _GRID_SIZE
    offsets = points.index_select(0, point).sub_(queries.index_select(0, query))
    cell_size = offsets.new_full((1,), 2 * _HALF_SIZE) / size
    x, y, z = offsets.add_(_HALF_SIZE).div_(cell_size).clamp_(max=size - 1).int().unbind(dim=1)
    rows = query.mul(size**3).add_(z.add(y, alpha=size).add_(x, alpha=size**2))
    firsts = point.new_full((len(queries) * size**3,), len(points)).scatter_reduce_(0, rows, point, "amin")
    pooled, chosen = (
        torch.cat([table, table.new_zeros(1, table.shape[1])])
        .index_select(0, firsts)
        .unflatten(0, (-1, size**3))
        for table in (features, points)
    )
    return pooled, chosen.sub_(queries[:, None]).mul_((firsts < len(points)).view(-1, size**3, 1))


_ALONG_Y: Arguments = {
    "features": torch.tensor([[1.0], [2], [4], [8]]),
    "points": torch.tensor([[0.0, 3, 0], [0, 1, 0], [0, 4, 0], [0, 2, 0]]),
    "queries": torch.tensor([[0.0, 1, 0]]),
    "pairs": torch.tensor([[0, 0, 0, 0, -1], [0, 1, 2, 3, -1]]),
    "half_size": 2.0,
    "grid_size": (1, 4, 1),
}


def _example(mode: str, last: float, offset: float, cells: list[int], gradient: list[float]) -> Example:
    """Points 0 and 3 share the last cell, one on each of its borders. Point 2 is outside."""
    pooled = torch.tensor([[[0.0], [0], [2], [last]]])
    offsets = torch.tensor([[[0.0, 0, 0], [0, 0, 0], [0, 0, 0], [0, offset, 0]]])
    counts = torch.tensor([[0, 0, 1, cells.count(3)]]).int()
    results = pooled, offsets, counts, torch.tensor(cells).int()
    return Example(mode, _ALONG_Y | {"mode": mode}, results, {"features": torch.tensor(gradient)[:, None]})


OP = OpInfo(
    "vector_pool",
    sample_inputs,
    sizes={"points": 23, "queries": 7, "pairs": 90, "channels": 5},
    large_sizes={"points": 4000, "queries": 110, "pairs": 2500, "channels": 40},
    variables=("features",),
    options=({}, {"mode": "sum"}, {"mode": "first", "half_size": 2.0, "grid_size": 2}),
    coordinates=("points", "queries"),
    atomics=True,
    atomics_in_both_passes=True,
    cuda_work={
        "forward": CudaWork(launches=6, fills=4, scratch_bytes=1828),
        "backward": CudaWork(launches=3, fills=2, scratch_bytes=1608),
        "deterministic forward": CudaWork(launches=12, fills=2, cub_calls=2, scratch_bytes=4317),
        "deterministic backward": CudaWork(launches=6, fills=1, cub_calls=1, scratch_bytes=3945),
    },
    examples=[
        _example("mean", 4.5, 1.5, [3, 2, -1, 3, -1], [0.5, 1, 0, 0.5]),
        _example("sum", 9, 3, [3, 2, -1, 3, -1], [1.0, 1, 0, 1]),
        _example("first", 1, 2, [3, 2, -1, -1, -1], [1.0, 1, 0, 0]),
    ],
    error_inputs=[
        ErrorInput({"half_size": 1e-46}, "half_size must be from 1e-30 to 1e30, got 1e-46"),
        ErrorInput({"half_size": 2e38}, "half_size must be from 1e-30 to 1e30, got 2e"),
        ErrorInput({"half_size": math.nan}, "half_size must be from 1e-30 to 1e30, got nan"),
        ErrorInput({"grid_size": (2, 0, 2)}, "grid_size must be 3 integers, each from 1 to"),
        ErrorInput({"grid_size": 102}, r"grid_size must be of at most 2\^20 cells"),
        ErrorInput({"grid_size": 100, "queries": torch.zeros(2200, 3)}, "grid_size must be small enough"),
        ErrorInput({"cells": torch.zeros(3).long()}, r"cells must be \[E=90\], got \[3\]"),
        ErrorInput({"mode": "max"}, "mode must be one of"),
    ],
    check_cases=[
        CheckCase({"channels": 20}),
        CheckCase(options={"mode": "first"}),
        CheckCase(options={"mode": "sum"}, edit=_with_own_cells),
    ],
    extremes_func=extremes,
    benchmark=SweepBenchmark(("model", *OF_FEATURES, "small"), workload),
)
