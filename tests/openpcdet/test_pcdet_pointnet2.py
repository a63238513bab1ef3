"""OpenPCDet's PointNet++ functions, against loops over single points and torch's indexing."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

POINT_COUNTS, QUERY_COUNTS = [30, 0, 2, 9, 25], [7, 2, 3, 0, 6]


@pytest.fixture
def batch(pcdet):
    return pcdet("ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda")


@pytest.fixture
def stack(pcdet):
    return pcdet("ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda")


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


def tied(*shape):
    """Whole numbers, so that distances are exact, often equal, and often the radius."""
    return torch.randint(-3, 4, (*shape, 3)).float()


def unwritten(*shape, dtype=torch.float32):
    return torch.full(shape, 77, dtype=dtype)


def squared_distances(cloud, query):
    return (cloud - query).square().sum(1).tolist()


def ball(cloud, query, radius, count):
    """Padded with the first, or empty."""
    rows = [row for row, square in enumerate(squared_distances(cloud, query)) if square < radius**2]
    return (rows + rows[:1] * count)[:count]


def three_nearest(cloud, query, start=0):
    """Pairs of a squared distance and a row."""
    found = sorted(zip(squared_distances(cloud, query), itertools.count(start)))
    return (found + [(math.inf, start)] * 3)[:3]


def stacked_queries(points, queries):
    """Each with its cloud, and that cloud's first row."""
    starts = [0, *itertools.accumulate(POINT_COUNTS)]
    for number, group in enumerate(queries.split(QUERY_COUNTS)):
        yield from ((points.split(POINT_COUNTS)[number], query, starts[number]) for query in group)


def assert_both_passes(expected, features, forward, backward):
    out, upstream, gradient = (
        unwritten(*expected.shape),
        torch.randn(expected.shape),
        torch.zeros_like(features),
    )
    forward(features.detach(), out)
    backward(upstream, gradient)
    assert_close(out, expected)
    assert_close(gradient, torch.autograd.grad(expected, features, upstream)[0])


@pytest.mark.parametrize("extension", ["batch", "stack"])
@pytest.mark.parametrize(("size", "count"), [(40, 12), (3, 5)])
def test_sampling(request, extension, size, count):
    clouds, expected = torch.randn(2, size, 3), []
    for cloud in clouds:
        rows = [0]
        while len(rows) < count:
            gaps = [min(squared_distances(cloud[rows], point)) for point in cloud]
            rows.append(gaps.index(max(gaps)))
        expected.append(rows)
    idx, scratch = unwritten(2, count, dtype=torch.int32), torch.full((2, size), 1e10)
    request.getfixturevalue(extension).farthest_point_sampling_wrapper(2, size, count, clouds, scratch, idx)
    assert idx.tolist() == expected


def test_balls_in_a_batch(batch):
    clouds, queries, idx = tied(2, 40), tied(2, 15), torch.zeros(2, 15, 3).int()
    queries[1, 4] = 50
    batch.ball_query_wrapper(2, 40, 15, 2.0, 3, queries, clouds, idx)
    assert idx.tolist() == [
        [ball(cloud, query, 2, 3) or [0] * 3 for query in group]
        for cloud, group in zip(clouds, queries, strict=True)
    ]
    with pytest.raises(ValueError, match=r"ball_query_wrapper: xyz must be \[2, 40, 3\]"):
        batch.ball_query_wrapper(2, 40, 15, 2.0, 3, clouds, queries, idx)


@pytest.mark.parametrize("size", [2, 30])
def test_three_neighbours_in_a_batch(batch, size):
    clouds, queries = tied(2, size), tied(2, 7)
    squares, idx = unwritten(2, 7, 3), unwritten(2, 7, 3, dtype=torch.int32)
    batch.three_nn_wrapper(2, 7, size, queries, clouds, squares, idx)
    expected = [[three_nearest(clouds[sample], query) for query in queries[sample]] for sample in range(2)]
    assert torch.equal(torch.stack([squares, idx], dim=-1), torch.tensor(expected))


@pytest.mark.parametrize(("name", "shape"), [("gather_points", (7,)), ("group_points", (7, 4))])
def test_gathers_in_a_batch(batch, name, shape):
    features, idx = torch.randn(2, 5, 9, requires_grad=True), torch.randint(9, (2, *shape)).int()
    assert_both_passes(
        torch.stack([features[sample][:, idx[sample]] for sample in range(2)]),
        features,
        lambda values, out: getattr(batch, f"{name}_wrapper")(2, 5, 9, *shape, values, idx, out),
        lambda upstream, out: getattr(batch, f"{name}_grad_wrapper")(2, 5, 9, *shape, upstream, idx, out),
    )


def test_interpolation_in_a_batch(batch):
    features = torch.randn(2, 5, 9, requires_grad=True)
    idx, weights = torch.randint(9, (2, 7, 3)).int(), torch.rand(2, 7, 3)
    assert_both_passes(
        torch.stack([(features[sample][:, idx[sample]] * weights[sample]).sum(-1) for sample in range(2)]),
        features,
        lambda values, out: batch.three_interpolate_wrapper(2, 5, 9, 7, values, idx, weights, out),
        lambda upstream, out: batch.three_interpolate_grad_wrapper(2, 5, 7, 9, upstream, idx, weights, out),
    )


def test_balls_in_stacked_clouds(stack):
    points, queries, idx = tied(66), tied(18), torch.zeros(18, 3).int()
    stack.ball_query_wrapper(5, 18, 2.0, 3, queries, int32(QUERY_COUNTS), points, int32(POINT_COUNTS), idx)
    expected = [
        ball(cloud, query, 2, 3) or [-1, 0, 0] for cloud, query, _ in stacked_queries(points, queries)
    ]
    assert idx.tolist() == expected


def test_three_neighbours_in_stacked_clouds(stack):
    points, queries = tied(66), tied(18)
    squares, idx = torch.zeros(18, 3), torch.zeros(18, 3).int()
    stack.three_nn_wrapper(queries, int32(QUERY_COUNTS), points, int32(POINT_COUNTS), squares, idx)
    expected = [three_nearest(*search) for search in stacked_queries(points, queries)]
    assert torch.equal(torch.stack([squares, idx], dim=-1), torch.tensor(expected))


def test_groups_in_stacked_clouds(stack):
    """The wrapper gives an empty ball the index 0, even in an empty cloud."""
    features, counts, query_counts = (
        torch.randn(66, 5, requires_grad=True),
        *int32([POINT_COUNTS, QUERY_COUNTS]),
    )
    clouds = [cloud for cloud, _, _ in stacked_queries(features, torch.empty(18))]
    idx = torch.stack([torch.randint(max(len(cloud), 1), (4,)) for cloud in clouds]).int()
    groups = [
        cloud[rows].T if len(cloud) else torch.zeros(5, 4) for cloud, rows in zip(clouds, idx, strict=True)
    ]
    assert_both_passes(
        torch.stack(groups),
        features,
        lambda values, out: stack.group_points_wrapper(5, 18, 5, 4, values, counts, idx, query_counts, out),
        lambda upstream, out: stack.group_points_grad_wrapper(
            5, 18, 5, 66, 4, upstream, idx, query_counts, counts, out
        ),
    )


def test_interpolation_in_stacked_clouds(stack):
    features, idx, weights = (
        torch.randn(9, 5, requires_grad=True),
        torch.randint(9, (7, 3)).int(),
        torch.rand(7, 3),
    )
    assert_both_passes(
        (features[idx] * weights[..., None]).sum(1),
        features,
        lambda values, out: stack.three_interpolate_wrapper(values, idx, weights, out),
        lambda upstream, out: stack.three_interpolate_grad_wrapper(upstream, idx, weights, out),
    )
