"""mmcv's PointNet++ operators, through its own wrappers, against brute force in float64."""

import math

import pytest
import torch

pytestmark = pytest.mark.models


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def squared_distances(queries, points):
    return (queries[..., :, None, :].double() - points[..., None, :, :].double()).square().sum(dim=-1)


def assert_same_with_gradients(actual, expected, *inputs):
    torch.testing.assert_close(actual, expected.to(actual.dtype))
    assert actual.is_contiguous()
    weights = torch.randn_like(actual)
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs, weights) for each in (actual, expected)))


def furthest(distances, count):
    picks = [0]
    while len(picks) < count:
        picks.append(int(distances[picks].amin(dim=0).argmax()))
    return picks


def ball(distances, least, radius, count):
    """Empty if no point counts."""
    hits = [
        place for place, each in enumerate(distances.tolist()) if each == 0 or least**2 <= each < radius**2
    ]
    return (hits + hits[:1] * count)[:count]


@pytest.mark.parametrize("count", [9, 23])
def test_furthest_point_sampling(ops, count):
    points = torch.rand(2, 20, 3)
    distances = squared_distances(points, points)
    expected = torch.tensor([furthest(each, count) for each in distances]).int()
    torch.testing.assert_close(ops.furthest_point_sample(points, count), expected)
    torch.testing.assert_close(ops.furthest_point_sample_with_dist(distances.float(), count), expected)


def test_knn(ops):
    points, centres = torch.rand(2, 30, 3), torch.rand(2, 7, 3)
    expected = squared_distances(centres, points).argsort(dim=2).int().mT
    torch.testing.assert_close(ops.knn(5, points, centres), expected[:, :5])
    torch.testing.assert_close(ops.knn(5, points.mT, centres.mT, True), expected[:, :5])
    torch.testing.assert_close(
        ops.knn(32, points, centres), torch.cat((expected, 0 * expected[:, :2]), dim=1)
    )


def test_three_nn(ops):
    target = torch.rand(2, 11, 3)
    source = target[:, 2:8]
    nearest = squared_distances(target, source).topk(3, largest=False)
    distances, indices = ops.three_nn(target, source)
    torch.testing.assert_close((distances, indices), (nearest.values.sqrt().float(), nearest.indices.int()))
    assert not distances[:, 2:8, 0].any()

    distances, indices = ops.three_nn(target, source[:, :2])
    assert (distances[..., 2] == math.inf).all()
    assert not indices[..., 2].any()


@pytest.mark.parametrize("least", [0, 0.25])
def test_ball_query(ops, least):
    points = torch.rand(2, 60, 3)
    centres = torch.cat((points[:, 5:14], torch.full((2, 1, 3), 9.0)), dim=1)
    distances = squared_distances(centres, points)
    expected = [[ball(row, least, 0.35, 6) or [0] * 6 for row in cloud] for cloud in distances]
    assert ops.ball_query(least, 0.35, 6, points, centres).tolist() == expected


@pytest.mark.parametrize("least", [0, 0.3])
def test_stacked_ball_query_counts_within_each_cloud(ops, least):
    point_counts, centre_counts = [30, 0, 9, 20], [4, 2, 0, 6]
    points, centres = torch.rand(59, 3), torch.rand(12, 3)
    centres[-1] = 9
    expected = [
        ball(row, least, 0.5, 4) or [-1, 0, 0, 0]
        for cloud, queries in zip(points.split(point_counts), centres.split(centre_counts), strict=True)
        for row in squared_distances(queries, cloud)
    ]
    counts = torch.tensor(point_counts).int(), torch.tensor(centre_counts).int()
    assert ops.ball_query(least, 0.5, 4, points, centres, *counts).tolist() == expected


@pytest.mark.parametrize(("name", "shape"), [("gather_points", (2, 9)), ("grouping_operation", (2, 4, 5))])
def test_gathering_and_grouping(ops, name, shape):
    features, indices = torch.randn(2, 3, 7, requires_grad=True), torch.randint(7, shape).int()
    expected = torch.stack([cloud[:, rows] for cloud, rows in zip(features.double(), indices, strict=True)])
    assert_same_with_gradients(getattr(ops, name)(features, indices), expected, features)
    with pytest.raises(RuntimeError, match="out of bounds"):
        getattr(ops, name)(features, indices + 7)


def test_grouping_sums_half_gradients_in_float32(ops):
    features = torch.ones(1, 1, 1, dtype=torch.bfloat16, requires_grad=True)
    ops.grouping_operation(features, torch.zeros(1, 32, 32).int()).sum().backward()
    assert features.grad.item() == 1024


def test_stacked_grouping_gives_zeros_outside_a_cloud(ops):
    point_counts, centre_counts = [5, 0, 2, 4], [3, 1, 0, 2]
    features, indices = torch.randn(11, 3, requires_grad=True), torch.randint(-1, 6, (6, 4)).int()
    groups = [
        torch.stack([cloud[row] if 0 <= row < len(cloud) else torch.zeros(3) for row in group], dim=1)
        for cloud, rows in zip(
            features.double().split(point_counts), indices.split(centre_counts), strict=True
        )
        for group in rows
    ]
    counts = torch.tensor(point_counts).int(), torch.tensor(centre_counts).int()
    assert_same_with_gradients(
        ops.grouping_operation(features, indices, *counts), torch.stack(groups), features
    )


def test_three_interpolate(ops):
    features = torch.randn(2, 4, 6, requires_grad=True)
    indices, weight = torch.randint(6, (2, 9, 3)).int(), torch.randn(2, 9, 3)
    groups = torch.stack([cloud[:, rows] for cloud, rows in zip(features.double(), indices, strict=True)])
    expected = (groups * weight[:, None]).sum(dim=3)
    assert_same_with_gradients(ops.three_interpolate(features, indices, weight), expected, features)


def test_assign_score_withk_only_sums(ops):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 5, 4, 3), (2, 7, 3, 6), (2, 7, 3, 6))]
    scores, points, centres = (each.double() for each in inputs)
    neighbours, clouds = torch.randint(7, (2, 5, 4)), torch.arange(2)[:, None, None]
    offsets = points[clouds, neighbours] - centres[clouds, neighbours[..., :1]]
    expected = torch.einsum("bpkm,bpkmo->bopk", scores, offsets)
    assert_same_with_gradients(ops.assign_score_withk(*inputs, neighbours, "sum"), expected, *inputs)
    for aggregate in "avg", "max":
        with pytest.raises(ValueError, match="aggregate must be 'sum'"):
            ops.assign_score_withk(*inputs, neighbours, aggregate)
