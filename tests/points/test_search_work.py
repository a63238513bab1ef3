"""How the work of the CUDA kernels grows, in shuffles and ballots. Each visit to a leaf takes some."""

import math

import pytest
import torch
from backends import count_exchanges

from driveops import ball_query, cylinder_query, furthest_point_sample, knn, radius_pairs

pytestmark = pytest.mark.emulator


def search_work(search, points, queries):
    """Without the tree's, which is all there is for queries at NaN."""
    return count_exchanges(lambda: search(points, queries)) - count_exchanges(
        lambda: search(points, queries * math.nan)
    )


MANY_RESULTS = {
    "knn": knn,
    "ball_query": lambda points, queries, k: ball_query(points, queries, 9, k),
    "cylinder_query": lambda points, queries, k: cylinder_query(
        points, queries, torch.eye(3)[None], 9, (-9, 9), k
    ),
    "radius_pairs": lambda points, queries, k: radius_pairs(points, queries, 9),
    "limited_radius_pairs": lambda points, queries, k: radius_pairs(points, queries, 9, max_neighbors=k),
}


@pytest.mark.parametrize("name", MANY_RESULTS)
def test_many_results_take_k_log_squared_k(name):
    """From 256 to 2048 that is 15 times as much, and the square is 64 times."""
    few, many = (
        search_work(
            lambda *clouds, k=k: MANY_RESULTS[name](*clouds, k), torch.rand(3 * k, 3), torch.rand(1, 3)
        )
        for k in (256, 2048)
    )
    print(name, few, many)
    assert 8 * few <= many < 8 * (11 / 8) ** 2 * few


def beside(cloud, others):
    """One cloud, with the rows of both mixed."""
    return torch.cat([cloud, others.to(cloud)])[torch.randperm(len(cloud) + len(others))][None]


# Each gives a batch whose first cloud holds the given one, which lies between 1 and 2.
FAR_POINTS = {
    "one_at_1e6": lambda cloud: beside(cloud, torch.full((1, 3), 1e6)),
    "one_at_-1e30": lambda cloud: beside(cloud, torch.full((1, 3), -1e30)),
    "most_at_1e6": lambda cloud: beside(cloud, torch.full((2 * len(cloud), 3), 1e6)),
    "at_all_scales": lambda cloud: beside(
        cloud, torch.randn(999, 3) * 10.0 ** torch.randint(3, 31, (999, 1))
    ),
    "a_far_copy": lambda cloud: beside(cloud, cloud + 1e6),
    "a_far_cloud": lambda cloud: torch.stack([cloud, cloud + 1e6]),
}
FEW_RESULTS = {
    "knn": lambda *clouds: knn(*clouds, 1),
    "ball_query": lambda *clouds: ball_query(*clouds, 0.05, 8),
}


@pytest.mark.parametrize("name", FEW_RESULTS)
@pytest.mark.parametrize("far", FAR_POINTS)
def test_far_points_leave_the_tree_as_good(name, far):
    """They may add a level, and widen the boxes that hold both kinds of point."""
    cloud, queries = 1 + torch.rand(6000, 3), 1 + torch.rand(1, 40, 3)
    points = FAR_POINTS[far](cloud)
    padded_queries = torch.cat([queries, torch.full((len(points) - 1, 40, 3), math.nan)])
    alone = search_work(FEW_RESULTS[name], cloud[None], queries)
    together = search_work(FEW_RESULTS[name], points, padded_queries)
    print(name, far, alone, together)
    assert together < 1.5 * alone


@pytest.mark.parametrize(
    ("scale", "shift", "dtype"),
    [(1, 0, torch.float32), (2, -1, torch.float32), (1e-12, 0, torch.float32), (1, -1e12, torch.float64)],
)
def test_a_search_skips_most_leaves_wherever_the_cloud_lies(scale, shift, dtype):
    """A visit to each of the 256 leaves would take two ballots."""
    points, queries = (torch.rand(count, 3, dtype=dtype) * scale + shift for count in (8192, 40))
    work = search_work(lambda *clouds: ball_query(*clouds, 0.02 * scale, 8), points, queries)
    print(work / 40)
    assert work < 40 * 256 / 2


IDLE_COLUMNS = {
    "constant": lambda points: torch.zeros(len(points), 3),
    "constant_but_for_a_far_point": lambda points: torch.zeros(len(points), 3).index_fill(
        0, torch.tensor(7), 1e6
    ),
    "within_the_radius": lambda points: torch.rand(len(points), 3) / 1000,
    "copies": lambda points: points[:, [0, 0, 0]],
}


@pytest.mark.parametrize("name", IDLE_COLUMNS)
def test_pairs_take_the_same_work_in_any_order_of_columns(name):
    points = torch.rand(4096, 3)
    rows = torch.cat([points, IDLE_COLUMNS[name](points)], dim=1)
    alone, early, late = (
        search_work(lambda *clouds: radius_pairs(*clouds, 0.02), each, each[:64])
        for each in (points, rows, rows.roll(3, dims=1))
    )
    print(name, alone, early, late)
    assert max(early, late) < 1.3 * alone


def test_a_far_point_leaves_sampling_as_quick():
    cloud = 1 + torch.rand(6000, 3)
    alone, together = (
        count_exchanges(lambda points=points: furthest_point_sample(points, 100))
        for points in (cloud, FAR_POINTS["one_at_1e6"](cloud))
    )
    print(alone, together)
    assert together < 1.5 * alone
