"""`voxel_query_wrapper` against a visit of every voxel in plain Python."""

from itertools import product

import pytest
import torch

from driveops.compat._openpcdet.voxel_query import voxel_query_wrapper

pytestmark = pytest.mark.on_device

SHAPE = 2, 4, 7, 11


def scene(num_queries):
    """Positions are in quarters of a voxel, so distances are exact and some lie on the border."""
    cells = (torch.rand(SHAPE) < 0.3).nonzero()
    cells = cells[torch.randperm(len(cells))]
    table = torch.full(SHAPE, -1, dtype=torch.int32)
    table[cells.unbind(1)] = torch.arange(len(cells), dtype=torch.int32)
    xyz = cells[:, 1:].flip(1) + 0.5
    coords = torch.stack([torch.randint(-2, size + 2, (num_queries,)) for size in SHAPE], dim=1).int()
    coords[:, 0] %= SHAPE[0]
    queries = coords[:, 1:].flip(1) + torch.randint(3, (num_queries, 3)) / 4
    queries[::3] = queries[::3].floor() + 0.5
    return queries, xyz, coords, table


def brute_force(queries, xyz, coords, table, ranges, radius, nsample):
    xyz, table = xyz.tolist(), table.tolist()
    for query, (batch, *centre) in zip(queries.tolist(), coords.tolist(), strict=True):
        hits = [
            table[batch][z][y][x]
            for z, y, x in product(*map(range, SHAPE[1:]))
            if all(abs(a - b) <= steps for a, b, steps in zip((z, y, x), centre, ranges, strict=True))
            and table[batch][z][y][x] >= 0
            and sum((a - b) ** 2 for a, b in zip(xyz[table[batch][z][y][x]], query, strict=True)) <= radius**2
        ]
        yield (hits + hits[:1] * nsample)[:nsample] if hits else [-1] + [0] * (nsample - 1)


@pytest.mark.parametrize(
    ("ranges", "radius", "nsample"), [((4, 4, 4), 2.0, 16), ((0, 1, 3), 3.0, 4), ((2, 0, 1), 1.0, 1)]
)
def test_it_equals_brute_force(ranges, radius, nsample, device):
    inputs = scene(90)
    idx = torch.full((90, nsample), 77, dtype=torch.int32, device=device)
    voxel_query_wrapper(90, *SHAPE[1:], nsample, radius, *ranges, *(each.to(device) for each in inputs), idx)
    assert idx.tolist() == list(brute_force(*inputs, ranges, radius, nsample))
    assert 0 < (idx[:, 0] == -1).sum() < 90


def test_inputs_may_need_gradients():
    queries, xyz, coords, table = scene(5)
    idx = torch.zeros(5, 3, dtype=torch.int32)
    voxel_query_wrapper(5, *SHAPE[1:], 3, 2.0, 1, 1, 1, queries.requires_grad_(), xyz, coords, table, idx)
    assert idx.tolist() == list(brute_force(queries, xyz, coords, table, (1, 1, 1), 2.0, 3))


@pytest.mark.parametrize(
    ("sizes", "argument"),
    [((6, 4, 7, 11, 3), "new_xyz"), ((5, 11, 7, 4, 3), "point_indices"), ((5, 4, 7, 11, 2), "idx")],
)
def test_sizes_that_contradict_the_tensors_raise(sizes, argument):
    with pytest.raises(ValueError, match=f"voxel_query_wrapper: {argument} must be"):
        voxel_query_wrapper(*sizes, 2.0, 1, 1, 1, *scene(5), torch.zeros(5, 3, dtype=torch.int32))
