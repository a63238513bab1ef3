"""What the neighbour searches share."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.families.clouds import cloud_case, positions, uneven_counts
from driveops_testing.opinfo import CheckCase, Extremes, OpInfo, Sizes

EXTREME_RADII = {"radius infinite": {"radius": math.inf}, "radius tiny": {"radius": 1e-9}}


def stacked_search(batch: int, points: int, queries: int, columns: int = 3) -> Arguments:
    return {
        "points": positions(batch * points, columns=columns),
        "queries": positions(batch * queries, columns=columns),
        "point_counts": uneven_counts(batch, points),
        "query_counts": uneven_counts(batch, queries),
    }


def padded_search(batch: int, points: int, queries: int) -> Arguments:
    return {"points": positions(batch, points), "queries": positions(batch, queries)}


def search_op(
    name: str,
    sample_inputs: Callable[..., Arguments],
    sizes: Sizes,
    coordinates: tuple[str, ...] = (),
    **fields: Any,
) -> OpInfo:
    """`sizes` and `coordinates` are those besides the clouds'."""
    return OpInfo(
        name,
        sample_inputs,
        sizes={"batch": 2, "points": 40, "queries": 5} | sizes,
        large_sizes={"points": 1300, "queries": 110},
        coordinates=("points", "queries", *coordinates),
        takes_clouds=True,
        exact=True,
        **fields,
    )


def batch_search_case(options: Arguments) -> CheckCase:
    return cloud_case({"batch": 2, "points": 45, "queries": 3}, options)


def stacked_search_case(options: Arguments, **sizes: int) -> CheckCase:
    """A GPU sorts these points, which are over 256. The last clouds are empty and tiny."""
    sizes |= {"batch": 3, "points": 100, "queries": 3}
    return cloud_case(sizes, options, point_counts=(297, 0, 3), query_counts=(6, 1, 2))


def usual_radius(n: int) -> float:
    """Around a point of `search_extremes`, it holds about 16 others."""
    return math.pow(2 / n, 2 / 3)


def on_a_sphere(count: int) -> Tensor:
    return F.normalize(torch.randn(count, 3), dim=1)


def search_extremes(points: Tensor, settings: Arguments, own: dict[str, Any]) -> Extremes:
    """The points against themselves, with the extremes of every search and the operator's own."""
    clouds, ones = {"points": points, "queries": points}, torch.ones(len(points), dtype=torch.int64)
    common = equal_and_outlier(clouds, "points", "queries") | {
        "a cloud for each point": {"point_counts": ones, "query_counts": ones},
        "far queries": {"queries": points + 1e6},
    }
    return Extremes(clouds | settings, common | own)
