"""What the common suite does not draw: windows of every width, dense grids, and numbers at their limits."""

import pytest
import torch
from harness import assert_identical, assert_matches_reference

from driveops import ball_query, voxel_query
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.operators.voxel_query import OP

pytestmark = pytest.mark.usefixtures("variant")

INDEX_TYPES = pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)


def test_a_window_that_covers_the_ball_finds_what_ball_query_does():
    cells = (torch.rand(5, 12, 20) < 0.4).nonzero()  # in the order of a visit
    index_grid = torch.full((1, 5, 12, 20), -1)
    index_grid[0][cells.unbind(1)] = torch.arange(len(cells))
    points, queries = cells + torch.rand(cells.shape), torch.rand(200, 3) * torch.tensor([13, 20, 28]) - 4
    query_coords = torch.nn.functional.pad(queries.floor().long(), (1, 0))
    actual = voxel_query(points, queries, query_coords, index_grid, 2, 2.0, 6)
    assert_identical(actual, ball_query(points, queries, 2.0, 6))
    assert 0 < (actual[:, 0] < 0).sum() < 180


@INDEX_TYPES
@pytest.mark.parametrize("width", [1, 3, 4, 8, 15, 16, 17, 31, 32, 33, 300])
def test_full_grids_of_each_width(width, dtype):
    arguments = OP.arguments(queries=8, width=width)
    arguments["index_grid"] = torch.randint(30, (2, 3, 6, width), dtype=dtype)
    for query_range in (0, 0, width), (3, 0, 0), (3, 6, width):
        for num_samples in 3, 700:
            assert_matches_reference(OP, arguments | {"query_range": query_range, "num_samples": num_samples})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_neighbouring_queries_keep_to_their_own_windows(dtype):
    """The CPU answers such queries together. They wander off the grid, and change their sample."""
    arguments = OP.arguments(dtype, queries=300, depth=5, height=20, width=30, samples=12)
    walk = torch.randint(-1, 2, (300, 3)).cumsum(0) // 3 + torch.tensor([2, 10, 15])
    arguments["query_coords"] = torch.cat([torch.arange(300)[:, None] // 200, walk], dim=1)
    arguments["query_coords"][::17, 1] = -9
    for radius in 0.8, torch.inf:
        assert_matches_reference(OP, arguments | {"query_range": (1, 3, 4), "radius": radius})


@INDEX_TYPES
def test_no_number_becomes_an_address(dtype):
    limits = torch.iinfo(dtype)
    extremes = torch.tensor(
        [limits.min, limits.min + 1, limits.max, limits.max // 2 + 1, limits.max // 3 + 1]
    )
    arguments = OP.arguments(queries=60)
    for name, share in ("query_coords", 0.15), ("index_grid", 0.5):
        shape = arguments[name].shape
        drawn = extremes[torch.randint(len(extremes), shape)]
        arguments[name] = drawn.where(torch.rand(shape) < share, arguments[name]).to(dtype)
    arguments["query_coords"][:, 0].clamp_(-1, 1)
    arguments["index_grid"].clamp_(max=29)
    for query_range in 2, 2**31 - 1:
        assert_matches_reference(OP, arguments | {"query_range": query_range})


def search_line(row, num_samples, batch=0, xs=(1, 5)):
    """Only the window at x = 1 holds `row`, and it comes to one point before that."""
    index_grid = torch.tensor([1, row, 2, 1 - 2**32, 0, -1, 2]).view(1, 1, 1, -1)
    coords = torch.tensor([[0, 0, 0, x] for x in xs])
    coords[0, 0] = batch
    return voxel_query(torch.zeros(3, 3), torch.zeros(2, 3), coords, index_grid, 1, 1, num_samples).tolist()


BAD_ROWS = pytest.mark.parametrize("row", [3, 2**32, 2**63 - 1])
BAD_BATCHES = pytest.mark.parametrize("batch", [-2, 1, 2**32])


@BAD_ROWS
def test_a_bad_row_that_no_query_comes_to_is_harmless(row):
    assert search_line(row, 1) == [[1], [0]]
    assert search_line(row, 2, xs=(-1, 3)) == [[1, 1], [2, 0]]


@BAD_ROWS
@pytest.mark.cpu
def test_a_bad_row_raises(row):
    with pytest.raises(ValueError, match=f"^voxel_query: index_grid must be below .+ points, 3, got {row}$"):
        search_line(row, 2)


@BAD_BATCHES
@pytest.mark.cpu
def test_a_bad_batch_raises(batch):
    with pytest.raises(ValueError, match=f"batches of query_coords must be from -1 to 0, got {batch}$"):
        search_line(0, 2, batch)


@BAD_ROWS
@pytest.mark.cuda
def test_a_bad_row_ends_its_query_on_cuda(row):
    assert search_line(row, 3) == [[1, -1, -1], [0, 2, 0]]


@BAD_BATCHES
@pytest.mark.cuda
def test_a_bad_batch_finds_nothing_on_cuda(batch):
    assert search_line(0, 2, batch) == [[-1, -1], [0, 2]]


@pytest.mark.parametrize("radius", [1e30, 1e300, torch.inf])
def test_no_radius_holds_a_point_that_is_not_finite(radius):
    points = torch.tensor([[torch.inf, 0, 0], [0, torch.nan, 0], [1e9, 0, 0]])
    queries = torch.tensor([[0, 0, 0], [-torch.inf, 0, 0]])
    found = voxel_query(
        points, queries, torch.zeros(2, 4).long(), torch.arange(3).view(1, 1, 1, 3), 2, radius, 2
    )
    assert found.tolist() == [[2, 2], [-1, -1]]


@pytest.mark.host_memory
def test_a_huge_grid_is_neither_copied_nor_read():
    arguments = OP.arguments()
    small = arguments["index_grid"][:1, :1, :1]
    arguments["index_grid"] = small.expand(2**10, 2**20, 2**20, -1)
    assert scratch_bytes(lambda: [OP(**arguments)]) == 0
    assert_identical(OP(**arguments), OP.reference(**arguments))
