import math

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

from driveops import (
    ball_query,
    cylinder_query,
    furthest_point_sample,
    furthest_point_sample_from_distances,
    knn,
    radius_pairs,
    reference,
)
from driveops_testing.arguments import cast
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.families.clouds import positions
from driveops_testing.families.searches import padded_search, stacked_search
from driveops_testing.operators import ball_query as ball_record
from driveops_testing.operators import cylinder_query as cylinder_record
from driveops_testing.operators import furthest_point_sample as sampling_record
from driveops_testing.operators import furthest_point_sample_from_distances as matrix_record
from driveops_testing.operators import knn as knn_record
from driveops_testing.operators import radius_pairs as pairs_record

pytestmark = pytest.mark.usefixtures("variant")

BALL, CYLINDER, SAMPLING, MATRIX, KNN, PAIRS = (
    module.OP
    for module in (ball_record, cylinder_record, sampling_record, matrix_record, knn_record, pairs_record)
)
ORIGIN = torch.zeros(1, 3)


def along_x(*values):
    return torch.nn.functional.pad(torch.tensor(values).float()[:, None], (0, 2))


SHAPES = {
    "one_position": lambda count: torch.ones(count, 3),
    "few_positions": lambda count: positions(5)[torch.randint(5, (count,))],
    "line": lambda count: along_x(*range(count)).flip(0) / 64,
    "lattice": lambda count: torch.randint(-4, 4, (count, 3)) / 4,
    "far_outlier": lambda count: positions(count).index_fill(0, torch.tensor([3]), 1e15),
    "all_scales": lambda count: positions(count) * 10.0 ** torch.randint(-25, 25, (count, 1)),
    "map_coordinates": lambda count: positions(count) * 4 + 5e6,
    "mostly_absent": lambda count: positions(count).where(torch.rand(count, 3) < 0.4, math.nan),
}


# On the CPU, balls and cylinders scan clouds of up to 256, 512 or 1024 points, and use a tree past that.
@pytest.mark.parametrize("count", [253, 1100])
@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_clouds_equal_brute_force(shape, count):
    points = SHAPES[shape](count).float()
    search = {"points": points, "queries": points[:: count // 11]}
    assert_matches_reference(KNN, search | {"k": 20})
    assert_matches_reference(BALL, search | {"radius": 0.5, "min_radius": 0.25, "num_samples": 20})
    assert_matches_reference(PAIRS, search | {"radius": 0.5, "max_neighbors": 40})
    skewed = {"rotations": torch.randn(11, 3, 3), "radius": 0.5, "height_range": (-1, 0.5), "num_samples": 9}
    assert_matches_reference(CYLINDER, search | skewed)
    assert_matches_reference(SAMPLING, {"points": points, "num_samples": 40})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("k", [3, 4, 5, 8, 9, 16, 17, 31, 32, 33, 64, 65, 128, 129, 299, 300, 301])
@pytest.mark.parametrize("count", [300, 1025])
def test_counts_around_each_width(dtype, k, count):
    search = {"points": positions(count).to(dtype), "queries": positions(3).to(dtype)}
    assert_matches_reference(KNN, search | {"k": k})
    assert_matches_reference(BALL, search | {"radius": 2.5, "num_samples": k})
    assert_matches_reference(PAIRS, search | {"radius": 2.5, "max_neighbors": k})


@pytest.mark.parametrize("shape", SHAPES)
def test_hundreds_of_results_equal_brute_force(shape):
    """On CUDA they overflow the top-k buffer several times, or never fill it."""
    points = SHAPES[shape](1500).float()
    search = {"points": points, "queries": points[::700]}
    for k in 97, 530:
        assert_matches_reference(KNN, search | {"k": k})
        assert_matches_reference(BALL, search | {"radius": 9, "num_samples": k})
        assert_matches_reference(PAIRS, search | {"radius": 2, "max_neighbors": k, "padded": True})
    skewed = {"rotations": torch.randn(3, 3, 3), "radius": 9, "height_range": (-9, 9), "num_samples": 200}
    assert_matches_reference(CYLINDER, search | skewed)
    assert_matches_reference(PAIRS, search | {"radius": 2})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_tree_holds_each_point_once_whatever_its_bits(dtype):
    """An order that contradicted itself would put two points in one place."""
    info = torch.finfo(dtype)
    least = info.smallest_normal * info.eps
    sizes = [0, least, 3 * least, info.smallest_normal - least, info.smallest_normal, 1 - info.eps, 1, 2, 1e9]
    values = torch.tensor([*sizes, *(-size for size in sizes), info.max, math.inf, math.nan], dtype=dtype)
    search = {
        "points": values[torch.randint(len(values), (1500, 3))],
        "queries": torch.zeros(3, 3, dtype=dtype),
        "point_counts": torch.tensor([1025, 17, 458]),
        "query_counts": torch.tensor([1, 1, 1]),
    }
    assert_matches_reference(PAIRS, search | {"radius": 1e10})


def test_a_tree_of_four_levels():
    points = positions(70_000).float()
    assert_matches_reference(KNN, {"points": points, "queries": points[::2000], "k": 5})
    assert_matches_reference(SAMPLING, {"points": points, "num_samples": 33})


@pytest.mark.cpu
def test_many_hits_far_apart_in_a_large_cloud():
    search = {"points": positions(600_000).float(), "queries": positions(3).float()}
    assert_matches_reference(BALL, search | {"radius": 0.15, "num_samples": 50})
    assert_matches_reference(PAIRS, search | {"radius": 0.3})


def test_equal_distances_go_to_the_lowest_index():
    squared_distances, indices = knn(along_x(2, -1, 1, 0, -1, -2), ORIGIN, 5)
    assert (indices.tolist(), squared_distances.tolist()) == ([[3, 1, 2, 4, 0]], [[0, 1, 1, 1, 4]])


def test_either_tensor_can_ask_for_float64():
    squared_distances, indices = knn(along_x(-1, 1).half(), along_x(2**-40).double(), 1)
    assert (indices.item(), squared_distances.item()) == (1, (1 - 2**-40) ** 2)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize("build", [padded_search, stacked_search])
def test_the_gradient_of_distances(dtype, build):
    """Neighbours that are missing, whose distances and upstream gradients are infinite, add nothing."""
    arguments = cast(build(batch=2, points=9, queries=5), dtype) | {"k": 9}
    arguments["points"][..., 1, 0] = arguments["queries"][..., 2, 1] = math.nan
    actual, expected = (
        evaluate(function, arguments, ["points", "queries"], torch.detach)
        for function in (knn, reference.knn)
    )
    assert actual["output"].isinf().any()
    torch.testing.assert_close(actual, expected)


@pytest.mark.usefixtures("deterministic")
def test_distances_have_derivatives_of_any_order_but_no_forward_mode():
    points, queries = (torch.randn(count, 3, dtype=torch.float64, requires_grad=True) for count in (4, 2))

    def chamfer(points, queries):
        return knn(points, queries, 2)[0].sum()

    assert torch.autograd.gradcheck(chamfer, (points, queries))
    assert torch.autograd.gradgradcheck(chamfer, (points, queries))
    expected = torch.autograd.grad(chamfer(points, queries), points)[0]
    assert_identical(torch.func.grad(chamfer)(points.detach(), queries.detach()), expected)
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(chamfer, (points, queries), (points, queries))


def test_a_ball_holds_its_centre_and_its_inner_border():
    points = along_x(2, 0.5, 1.5, 0, 1)
    assert ball_query(points, ORIGIN, 2, 5, min_radius=1).tolist() == [[2, 3, 4, 2, 2]]
    assert ball_query(points, ORIGIN, math.inf, 2).tolist() == [[0, 1]]


def test_a_cylinder_lies_along_the_first_column_and_holds_none_of_its_borders():
    """Its axis is y, and read by rows it would be z."""
    rotation = torch.tensor([[[0.0, 0, 1], [1, 0, 0], [0, 1, 0]]])
    points = torch.tensor([[0, 3, 0], [0, -1, 0], [1, 0, 0], [0, 0, 2], [0.5, 2.5, 0.5], [0, -0.5, 0]])
    assert cylinder_query(points, ORIGIN, rotation, 1, (-1, 3), 3).tolist() == [[4, 5, 4]]


def test_pairs_are_numbered_through_the_batch_and_use_every_column():
    points = torch.tensor([[0.0, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0.5, 0.5]]).expand(2, 3, 5)
    assert radius_pairs(points, points[:, :1], 1).tolist() == [[0, 0, 1, 1], [0, 2, 3, 5]]
    assert radius_pairs(points, points, 0).shape == (2, 0)


@pytest.mark.parametrize("count", [70, 1100])
@pytest.mark.parametrize("columns", [4, 7, 19])
def test_pairs_whichever_columns_vary(columns, count):
    """Eighths put many pairs exactly at the radius. The tree knows none of the columns of small steps."""
    steps = torch.tensor([1 / 8] * 3 + [1 / 16] + [0] * (columns - 4))[torch.randperm(columns)]
    points = torch.randint(6, (count, columns)) * steps
    points[torch.arange(columns), torch.arange(columns)] = torch.tensor([math.nan, math.inf, 1e30] * 7)[
        :columns
    ]
    search = {"points": points, "queries": points[:40], "radius": 0.25}
    assert_matches_reference(PAIRS, search)
    counts = {"point_counts": torch.tensor([count - 30, 0, 30]), "query_counts": torch.tensor([30, 5, 5])}
    assert_matches_reference(PAIRS, search | counts | {"max_neighbors": 3})


@pytest.mark.parametrize("k", [1, 20, 150])
def test_queries_at_the_centre_of_a_sphere(k):
    points = torch.nn.functional.normalize(torch.randn(1100, 3), dim=1)
    queries = torch.randn(4, 3) * torch.tensor([[0], [1e-7], [1e-3], [0.1]])
    assert_matches_reference(KNN, {"points": points, "queries": queries, "k": k})


def test_sampling_takes_the_lowest_of_equals_and_then_repeats_the_first():
    assert furthest_point_sample(along_x(math.nan, 0, 2, -2, 2, math.inf), 5).tolist() == [1, 2, 3, 1, 1]


def test_sampling_has_no_greatest_distance():
    assert furthest_point_sample(along_x(0, 1e6, 1e7), 2).tolist() == [0, 2]


def test_sampling_from_the_matrix_of_distances_is_the_same():
    points = torch.randint(-9, 9, (2, 1100, 3)).float()
    distances = (points[:, :, None] - points[:, None]).square().sum(dim=-1)
    assert_identical(furthest_point_sample_from_distances(distances, 20), furthest_point_sample(points, 20))


def test_a_matrix_may_be_negative_and_mark_points_as_absent():
    distances = torch.tensor([[math.nan, 9, 9, 9], [9, -5, -3, -2], [9, -3, -5, -1], [9, 0, math.nan, -5]])
    assert furthest_point_sample_from_distances(distances[None], 3).tolist() == [[1, 3, 2]]


@pytest.mark.host_memory
@pytest.mark.usefixtures("two_threads")
def test_memory_follows_the_points():
    for count in 1000, 10_000:
        points = torch.rand(count, 3)
        assert scratch_bytes(lambda points=points: knn(points, points[:40], 16)) < 64 * count
        assert scratch_bytes(lambda points=points: [furthest_point_sample(points, 40)]) < 64 * count


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        (KNN, {"k": -1}, "k must be at least 0, got -1"),
        (KNN, {"k": 2**62}, "k must be"),
        (BALL, {"points": torch.zeros(80, 4)}, r"points must be \[N, 3\], got \[80, 4\]"),
        (KNN, {"query_counts": None}, "point_counts and query_counts must be given together"),
        (KNN, {"query_counts": torch.tensor([10])}, r"query_counts must be \[B=2\], got \[1\]"),
        (BALL, {"queries": torch.zeros(3, 5, 3)}, r"queries must be \[B=2, M, 3\], got \[3, 5, 3\]"),
        (BALL, {"min_radius": 1}, "radius must be above min_radius, which is 1, got 1"),
        (BALL, {"radius": math.nan}, "radius must be above min_radius"),
        (BALL, {"min_radius": -1}, "min_radius must be at least 0, got -1"),
        (BALL, {"num_samples": -1}, "num_samples must be at least 0, got -1"),
        (CYLINDER, {"rotations": torch.zeros(2, 5, 9)}, r"rotations must be \[B=2, M=5, 3, 3\]"),
        (
            CYLINDER,
            {"height_range": (1, 1)},
            r"height_range must be a number and a greater one, got \[1, 1\]",
        ),
        (CYLINDER, {"radius": -1}, "radius must be at least 0, got -1"),
        (PAIRS, {"queries": torch.zeros(10, 3)}, r"queries must be \[M, D=4\], got \[10, 3\]"),
        (PAIRS, {"points": torch.zeros(80, 0), "queries": torch.zeros(10, 0)}, "points must be of 1 column"),
        (PAIRS, {"max_neighbors": None}, "max_neighbors must be given for a padded result"),
        (PAIRS, {"max_neighbors": -2}, "max_neighbors must be at least 0, got -2"),
        (SAMPLING, {"num_samples": -1}, "num_samples must be at least 0, got -1"),
        (MATRIX, {"distances": torch.zeros(2, 4, 5)}, r"distances must be \[B, N, N=4\], got \[2, 4, 5\]"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_bad_arguments(op, change, message):
    with pytest.raises(ValueError, match=f"^{op.name}: {message}"):
        op(**op.arguments() | change)
