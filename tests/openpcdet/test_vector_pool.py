"""PV-RCNN++'s four functions of `pointnet2_stack_cuda`, against loops over every query and point."""

import math

import numpy as np
import pytest
import torch

from driveops.compat._openpcdet import vector_pool as extension

CUBE, BALL = 0, 1
SUM, FIRST = 0, 1
UNTOUCHED = -77
kinds = pytest.mark.parametrize("kind", [CUBE, BALL, 2])
# The sizes of the clouds and of their queries.
scenes = pytest.mark.parametrize(
    "sizes",
    [((90, 0, 2, 50), (5, 2, 3, 4)), ((40, 30), (0, 3)), ((0,), (2,)), ((6,), (0,))],
    ids=["uneven", "a cloud without queries", "no points", "no queries"],
)


def ints(*shape, value=0):
    return torch.full(shape, value, dtype=torch.int32)


def scene(point_counts, query_counts):
    """Most positions lie on a lattice, which gives ties, duplicates and points on every border."""

    def draw(count):
        free = torch.rand(count, 3) * 3 - 1.5
        return free.where(torch.rand(count, 1) < 0.3, (2 * free).round() / 2)

    counts = torch.tensor(point_counts).int(), torch.tensor(query_counts).int()
    return draw(sum(point_counts)), counts[0], draw(sum(query_counts)), counts[1]


def squared(offset):
    return offset[0] * offset[0] + offset[1] * offset[1] + offset[2] * offset[2]


def neighbours(clouds, reach, kind):
    """For each query, the rows and offsets of its neighbours, in float32."""
    xyz, xyz_counts, queries, query_counts = (each.numpy() for each in clouds)
    reach, owners = np.float32(reach), np.repeat(np.arange(len(xyz_counts)), xyz_counts)
    for query, cloud in zip(queries, np.repeat(np.arange(len(query_counts)), query_counts), strict=True):
        offsets = ((int(row), xyz[row] - query) for row in np.flatnonzero(owners == cloud))
        yield [
            (row, offset)
            for row, offset in offsets
            if (squared(offset) <= reach * reach if kind == BALL else max(abs(offset)) <= reach)
        ]


def listed(clouds, mean_length, reach, nsample=-1, kind=CUBE):
    count = len(clouds[2])
    buffers = ints(int(mean_length) * count, value=UNTOUCHED), ints(count, 2), ints(1)
    extension.query_stacked_local_neighbor_idxs_wrapper_stack(
        *clouds, *buffers, mean_length, reach, nsample, kind
    )
    return buffers


def split(lists, spans):
    return [lists[start : start + length].tolist() for start, length in spans.tolist()]


@scenes
@kinds
@pytest.mark.parametrize("nsample", [-1, 0, 4])
def test_lists(sizes, kind, nsample):
    clouds = scene(*sizes)
    for reach in 1.0, 0.7:
        cut = nsample if nsample > 0 else None
        expected = [[row for row, _ in each[:cut]] for each in neighbours(clouds, reach, kind)]
        lists, spans, total = listed(clouds, 90, reach, nsample, kind)
        assert split(lists, spans) == expected
        assert total.item() == sum(map(len, expected))
        assert (lists[total.item() :] == UNTOUCHED).all()


@kinds
@pytest.mark.parametrize(("nsample", "length"), [(-1, 1000), (1001, 1000), (999, 999)])
def test_a_list_ends_at_1000(kind, nsample, length):
    lists, spans, _ = listed(scene((3, 1200), (0, 2)), 1000, 9, nsample, kind)
    assert split(lists, spans) == [list(range(3, 3 + length))] * 2


@pytest.mark.parametrize("too_small", [0, 1])
def test_lists_that_overflow_give_the_size_for_a_retry(too_small):
    clouds = scene((90, 50), (5, 4))
    whole, whole_spans, whole_total = listed(clouds, 90, 1)
    lists, spans, total = listed(clouds, too_small, 1)
    assert total.item() == whole_total.item() > len(lists)
    assert torch.equal(spans, whole_spans)
    assert torch.equal(lists, whole[: len(lists)])
    again, spans, _ = listed(clouds, (total[0] + 8) // 9, 1)  # a 0-dim tensor
    assert split(again, spans) == split(whole, whole_spans)


def three_nn(xyz, centres, lists, spans):
    idx, dist2 = ints(*centres.shape, value=UNTOUCHED), torch.full_like(centres, UNTOUCHED)
    extension.query_three_nn_by_stacked_local_idxs_wrapper_stack(
        xyz, centres[:, 0], centres, idx, dist2, lists, spans, *centres.shape[:2]
    )
    return idx, dist2


@pytest.mark.parametrize("points_at_once", [2**20, 100])
@pytest.mark.parametrize("lengths", [(5, 0, 1, 2, 3, 300, 17, 0), (0, 0), ()])
def test_three_nearest(lengths, points_at_once, monkeypatch):
    """The lists lie in any order, overlap, and are neither sorted nor free of repeats."""
    monkeypatch.setattr(extension, "_POINTS_AT_ONCE", points_at_once)
    xyz, _, centres, _ = scene((60,), (len(lengths) * 8,))
    centres, lists = centres.view(-1, 8, 3), torch.randint(60, (sum(lengths),)).int()
    spans = [(int(torch.randint(len(lists) - length + 1, ())), length) for length in lengths]
    spans = torch.tensor(spans).int().view(-1, 2)
    idx, dist2 = three_nn(xyz, centres, lists, spans)
    assert UNTOUCHED not in idx
    for query, rows in enumerate(split(lists, spans)):
        for number, centre in enumerate(centres[query].numpy()):
            found = [
                (float(squared(offset)), row)
                for offset, row in zip(centre - xyz.numpy()[rows], rows, strict=True)
            ]
            found = sorted(found, key=lambda each: each[0])[:3] or [(math.inf, -1)]
            actual = zip(dist2[query, number].tolist(), idx[query, number].tolist(), strict=True)
            assert list(actual) == found + found[:1] * (3 - len(found))


@pytest.mark.parametrize(
    ("entry", "span", "message"),
    [
        (0, (1, 2), "spans must lie within the 2 entries"),
        (0, (-1, 1), "spans must lie within"),
        (0, (1, -1), "spans must lie within"),
        (4, (0, 2), "lists must hold rows of the 4 points"),
        (-1, (0, 2), "lists must hold rows of the 4 points"),
    ],
)
def test_a_span_or_a_row_out_of_range_raises(entry, span, message):
    with pytest.raises(ValueError, match=message):
        three_nn(torch.rand(4, 3), torch.rand(1, 2, 3), ints(2, value=entry), torch.tensor([span]).int())


def pooled(clouds, features, grid, each, reach, capacity, nsample=-1, kind=CUBE, pooling=FIRST, use_xyz=1):
    count, cells = len(clouds[2]), math.prod(grid)
    buffers = torch.zeros(count, cells * each), torch.zeros(count, cells * 3), ints(count, cells)
    triples = ints(capacity, 3, value=UNTOUCHED)
    settings = *grid, reach, use_xyz, capacity, nsample, kind, pooling
    total = extension.vector_pool_wrapper(*clouds[:2], features, *clouds[2:], *buffers, triples, *settings)
    return *buffers, triples, total


def expected_pool(clouds, features, grid, each, reach, nsample, kind, pooling):
    count, cells = len(clouds[2]), math.prod(grid)
    out, out_xyz, filled = (
        np.zeros((count, cells, each)),
        np.zeros((count, cells, 3)),
        np.zeros((count, cells)),
    )
    cell_size, triples = np.float32(2 * reach) / np.float32(grid), []
    for query, found in enumerate(neighbours(clouds, reach, kind)):
        for row, offset in found:
            x, y, z = map(int, np.floor((offset + np.float32(reach)) / cell_size))
            cell = min(max((x * grid[1] + y) * grid[2] + z, 0), cells - 1)
            if 0 < nsample <= filled[query].sum() or (pooling == FIRST and filled[query, cell]):
                continue
            blocks = features[row].view(-1, each).double().numpy()
            out[query, cell] += blocks[-1] if pooling == FIRST else blocks.sum(axis=0)
            out_xyz[query, cell] += offset
            filled[query, cell] += 1
            triples.append([row, query, cell])
    return (
        *(torch.tensor(each).float().flatten(1) for each in (out, out_xyz)),
        torch.tensor(filled).int(),
        triples,
    )


@scenes
@pytest.mark.parametrize("kind", [CUBE, BALL])
@pytest.mark.parametrize("pooling", [SUM, FIRST])
@pytest.mark.parametrize("nsample", [-1, 3, 32])
def test_pooling(sizes, kind, pooling, nsample):
    clouds = scene(*sizes)
    features = torch.randn(len(clouds[0]), 6)
    for grid, each, reach in ((2, 4, 3), 2, 1.0), ((3, 3, 3), 6, 0.8):
        *expected, expected_triples = expected_pool(
            clouds, features, grid, each, reach, nsample, kind, pooling
        )
        *actual, triples, total = pooled(clouds, features, grid, each, reach, 999, nsample, kind, pooling)
        torch.testing.assert_close(actual, expected)
        assert type(total) is int
        assert triples[:total].tolist() == expected_triples
        assert (triples[total:] == UNTOUCHED).all()


def test_a_point_on_a_far_face_spills_into_another_cell():
    xyz = torch.tensor([[-1.0, -1, 1], [-1, 1, -1], [1, -1, -1], [-1, -1, -1]])
    clouds = xyz, ints(1, value=4), torch.zeros(1, 3), ints(1, value=1)
    assert pooled(clouds, torch.ones(4, 1), (2, 2, 2), 1, 1, 4)[3][:, 2].tolist() == [2, 4, 7, 0]


@pytest.mark.parametrize("pooling", [SUM, FIRST])
@pytest.mark.parametrize("capacity", [0, 9])
def test_triples_that_overflow_give_the_size_for_a_retry(pooling, capacity):
    job = scene((90, 50), (5, 4)), torch.randn(140, 4), (2, 2, 2), 4, 1.0
    *_, some, total = pooled(*job, capacity, pooling=pooling)
    assert total > capacity
    *_, triples, same_total = pooled(*job, total, pooling=pooling)
    assert same_total == total
    assert triples.tolist() == expected_pool(*job, -1, CUBE, pooling)[3]
    assert torch.equal(some, triples[:capacity])


def test_offsets_are_written_only_if_asked_for():
    out, out_xyz, *_ = pooled(scene((50,), (4,)), torch.randn(50, 2), (2, 2, 2), 2, 1.0, 99, use_xyz=0)
    assert out.any()
    assert not out_xyz.any()


@pytest.mark.parametrize("count", [0, 70])
@pytest.mark.parametrize("each", [2, 6])
def test_gradient(count, each):
    """For any triples and counts, and added to what the buffer holds."""
    triples = torch.stack([torch.randint(size, (count,)) for size in (11, 5, 4)], dim=1).int()
    grad_out, filled, gradient = torch.randn(5, 4 * each), torch.randint(4, (5, 4)).int(), torch.randn(11, 6)
    expected = gradient.double()
    for row, query, cell in triples.tolist():
        for channel in range(6):
            expected[row, channel] += grad_out[query, cell * each + channel % each] / max(
                filled[query, cell], 1
            )
    extension.vector_pool_grad_wrapper(grad_out, filled, triples, gradient)
    torch.testing.assert_close(gradient, expected.float())


@pytest.mark.parametrize("pooling", [SUM, FIRST])
def test_the_gradient_is_the_adjoint_of_the_callers_mean(pooling):
    features, gradient = torch.randn(140, 3), torch.zeros(140, 3)
    out, _, filled, triples, total = pooled(
        scene((90, 50), (5, 4)), features, (2, 2, 2), 3, 1.0, 999, pooling=pooling
    )
    means, upstream = out.view(9, 8, 3) / filled.clamp(min=1)[..., None], torch.randn(9, 24)
    extension.vector_pool_grad_wrapper(upstream, filled, triples[:total], gradient)
    torch.testing.assert_close((gradient * features).sum(), (upstream * means.flatten(1)).sum())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pooling": 2}, "pooling must be 0 or 1, got 2"),
        ({"each": 4}, "each of the 8 cells must have a divisor of the 6 channels"),
        ({"reach": -1.0}, "half_size must be at least 0"),
        ({"features": torch.ones(49, 6)}, r"features must be \[N=50, C\]"),
    ],
)
def test_bad_settings_raise(changes, message):
    job = {"features": torch.ones(50, 6), "grid": (2, 2, 2), "each": 2, "reach": 1.0, "capacity": 99}
    with pytest.raises(ValueError, match=message):
        pooled(scene((50,), (4,)), **job | changes)
