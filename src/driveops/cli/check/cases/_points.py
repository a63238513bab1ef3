"""An index follows from rounding, and the reference rounds less. So positions are eighths of at most 4, which
every dtype holds and whose distances float32 holds. That also gives ties, and points on borders."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from driveops.cli.check.cases._draw import Arguments, Cases

_GRID = {"voxel_size": (0.75, 1, 2), "point_range": (-3, -2, -4, 3, 4, 2)}


def _lattice(*sizes: int) -> Tensor:
    """The last axis holds the columns. Every cloud has a point twice."""
    points = torch.randint(-32, 33, sizes) / 8
    points[..., -1, :] = points[..., 1, :]
    return points


def _clouds(*sizes: int) -> Tensor:
    points = _lattice(*sizes)
    points[..., 0, 1], points[..., 2, 0] = torch.nan, torch.inf
    return points


def _voxel_coords() -> Iterator[Arguments]:
    yield {"points": _clouds(2, 70, 3), **_GRID}
    yield {"points": _clouds(300, 5), "point_counts": torch.tensor([270, 0, 30]), **_GRID}


def _voxelize_dynamic() -> Iterator[Arguments]:
    batch, stacked = _voxel_coords()
    yield batch | {"padded": False}
    yield stacked | {"max_voxels": 40, "padded": True}


def _voxelize() -> Iterator[Arguments]:
    for arguments in _voxelize_dynamic():
        yield arguments | {"points": arguments["points"].requires_grad_(), "max_points": 2}


def _voxel_reduce() -> Iterator[Arguments]:
    for mode, sizes in ("max", (2, 30, 20)), ("mean", (60, 3)), ("sum", (60, 20)):
        indices = torch.randint(-1, 21, sizes[:-1])
        yield {
            "features": _lattice(*sizes).requires_grad_(),
            "indices": indices,
            "num_voxels": 20,
            "mode": mode,
        }


def _furthest_point_sample() -> Iterator[Arguments]:
    yield {"points": _clouds(1100, 3), "num_samples": 6}  # so many that two warps of a GPU share them
    yield {"points": _clouds(2, 7, 3), "num_samples": 6}
    yield {"points": _clouds(50, 3), "num_samples": 4, "point_counts": torch.tensor([40, 0, 10])}


def _furthest_point_sample_from_distances() -> Iterator[Arguments]:
    yield {"distances": _lattice(2, 70, 70).abs() * (1 - torch.eye(70)), "num_samples": 7}


def _searches(for_batch: Arguments, for_stacked: Arguments, num_columns: int = 3) -> Iterator[Arguments]:
    """A GPU sorts the stacked points, which are over 256. Their last clouds are empty and tiny."""
    yield {"points": _clouds(2, 45, num_columns), "queries": _lattice(2, 3, num_columns), **for_batch}
    yield {
        "points": _clouds(300, 3),
        "queries": _clouds(9, 3),
        "point_counts": torch.tensor([297, 0, 3]),
        "query_counts": torch.tensor([6, 1, 2]),
        **for_stacked,
    }


def _knn() -> Iterator[Arguments]:
    """A GPU keeps the first 32 in registers, and sorts a pile for more than 64."""
    yield from _searches({"k": 35}, {"k": 5})
    yield {"points": _clouds(200, 3), "queries": _lattice(2, 3), "k": 70}


def _cylinder_query() -> Iterator[Arguments]:
    """Along these slanted axes a point is at a multiple of 1/24, and no border is near one."""
    axes = torch.tensor([[1, 2, 2], [2, 1, -2], [-2, 2, -1]]) / 3
    cylinder: dict[str, Any] = {"radius": 2.3, "height_range": (-0.9, 2.6)}
    for arguments in _searches(cylinder | {"num_samples": 4}, cylinder | {"num_samples": 9}):
        yield arguments | {"rotations": axes[torch.rand(arguments["queries"].shape).argsort()]}


def _group_points() -> Iterator[Arguments]:
    yield {"features": torch.randn(2, 9, 20, requires_grad=True), "indices": torch.randint(-1, 9, (2, 7, 3))}
    yield {"features": torch.randn(9, 3, requires_grad=True), "indices": torch.randint(-1, 9, (7, 5)).int()}


def _interpolate_points() -> Iterator[Arguments]:
    for arguments in _group_points():
        yield arguments | {"weights": torch.randn(arguments["indices"].shape, requires_grad=True)}


CASES: Cases = {
    "voxelize": _voxelize,
    "voxelize_dynamic": _voxelize_dynamic,
    "voxel_coords": _voxel_coords,
    "voxel_reduce": _voxel_reduce,
    "furthest_point_sample": _furthest_point_sample,
    "furthest_point_sample_from_distances": _furthest_point_sample_from_distances,
    "knn": _knn,
    "ball_query": partial(
        _searches, {"radius": 3, "num_samples": 4}, {"radius": 2.5, "num_samples": 9, "min_radius": 1.5}
    ),
    "cylinder_query": _cylinder_query,
    "radius_pairs": partial(
        _searches, {"radius": 4}, {"radius": 2, "max_neighbors": 9, "padded": True}, num_columns=4
    ),
    "group_points": _group_points,
    "interpolate_points": _interpolate_points,
}
