"""What the workloads of the point operators share. Their sizes shrink with a sweep that is too small."""

import timeit
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, TypeVar

import torch
from torch import Tensor

import driveops
from driveops.cli.devices import DEVICE_TYPES
from driveops_testing.workloads.libraries import CPU, from_library, from_mmcv
from driveops_testing.workloads.workload import Function, Library

OPERATIONS_PER_DISTANCE = 8
OPERATIONS_PER_CELL = 6

# BEVFusion's voxels and CenterPoint's pillars, on nuScenes: sizes, range, max_points and max_voxels.
GRIDS: dict[str, tuple[list[float], list[float], int, int]] = {
    "fine": ([0.075, 0.075, 0.2], [-54, -54, -5, 54, 54, 3], 10, 160_000),
    "pillars": ([0.2, 0.2, 8], [-51.2, -51.2, -5, 51.2, 51.2, 3], 20, 40_000),
}

_Setting = TypeVar("_Setting")


def ten_sweeps(sweep: Tensor) -> Tensor:
    """`[10 N, 5]`: x, y, z, intensity and age, scanned at 20 Hz from a car that does 10 m/s along y."""
    age = (torch.arange(10) / 20).repeat_interleave(len(sweep))[:, None]
    return torch.cat([sweep.repeat(10, 1) - age * torch.tensor([0, 10, 0]), torch.rand_like(age), age], dim=1)


def describe_grid(points: Tensor, variant: str) -> str:
    return f"{len(points):,} points, cells of {'x'.join(map(str, GRIDS[variant][0]))} m"


def cells(points: Tensor, variant: str) -> tuple[Tensor, Tensor]:
    """In stock torch: each point's x, y and z in cells, `[N, 3]` int32, and whether it is in the grid."""
    voxel_size, point_range, _, _ = GRIDS[variant]
    size, low, high = torch.tensor([*voxel_size, *point_range], device=points.device).split(3)
    steps = ((points[:, :3] - low) / size).floor()
    return steps.int(), ((steps >= 0) & (steps < ((high - low) / size).round())).all(dim=1)


def mmcv_voxelization(*settings: Any, on: Sequence[str] = DEVICE_TYPES) -> Library:
    return from_mmcv("voxelization", lambda voxelize: lambda points: voxelize(points, *settings), on)


def draw_clouds(sweep: Tensor, batch_size: int, num_points: int) -> Tensor:
    """`[B, N, 3]`, chosen and ordered at random, as in training."""
    return torch.stack([sweep[torch.randperm(len(sweep))[:num_points]] for _ in range(batch_size)])


def thinned(clouds: Tensor, factor: int) -> Tensor:
    """The next level of a PointNet++."""
    return driveops.group_points(clouds, driveops.furthest_point_sample(clouds, clouds.shape[1] // factor))


def through_batch(indices: Tensor, features: Tensor) -> Tensor:
    """`[B, M, K]` indices as rows of `features.flatten(0, 1)`."""
    return indices + torch.arange(len(features), device=indices.device)[:, None, None] * features.shape[1]


def as_mmcv_has_them(features: Tensor, indices: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
    """`[B, N, C]` features that lie in memory as `[B, C, N]`, and int32 indices."""
    return features.mT.contiguous().mT, indices.int(), *others


def in_parts(rows: Tensor) -> tuple[Tensor, ...]:
    """Queries for brute force, a few at a time: a table of all pairs would take gigabytes."""
    return torch.split(rows, 32 if rows.is_cpu else 4096)


def first_hits(hits: Tensor, num_samples: int) -> Tensor:
    """From an `[M, N]` mask with a hit in each row, what `ball_query` gives."""
    count = hits.shape[1]
    numbers = torch.arange(count, dtype=torch.int32, device=hits.device)
    first = numbers.where(hits, count).topk(num_samples, largest=False).values
    return first.where(first < count, first[:, :1])


def fastest(settings: Iterable[_Setting], call: Callable[[_Setting], object]) -> _Setting:
    """A peer's best setting for this input on this machine."""
    return min(settings, key=lambda setting: min(timeit.repeat(partial(call, setting), repeat=5, number=1)))


def scipy_nearest(sweep: Tensor, k: int, radius: float = torch.inf) -> Library:
    """It builds a tree and gives distances and indices, `[N, k]` each. Missing ones are infinite and N."""

    def adapt(tree_type: Any) -> Function:
        def search(points: Tensor, setting: tuple[int, bool, bool]) -> tuple[Tensor, ...]:
            leafsize, balanced, compact = setting
            tree = tree_type(points.numpy(), leafsize, balanced_tree=balanced, compact_nodes=compact)
            found = tree.query(tree.data, k, distance_upper_bound=radius, workers=torch.get_num_threads())
            return tuple(map(torch.from_numpy, found))

        settings = product((16, 32, 64), (False, True), (False, True))
        return partial(search, setting=fastest(settings, partial(search, sweep)))

    return from_library("scipy.spatial", "cKDTree", adapt, CPU)
