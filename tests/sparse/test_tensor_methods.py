"""`+`, `from_dense`, `ToDense` and `split_repeats`, against dense tensors."""

import pytest
import torch
from torch import nn

from driveops import sparse
from driveops.sparse import SparseConvTensor

SHAPES = [[9], [4, 5], [3, 4, 5], [2, 3, 4, 3]]


def random_grid(shape, channels=3):
    return torch.randn(2, *shape, channels, dtype=torch.float64) * (torch.rand(2, *shape, 1) < 0.4)


def shuffled(grid):
    x = SparseConvTensor.from_dense(grid)
    order = torch.randperm(len(x.features))
    return SparseConvTensor(x.features[order], x.indices[order], x.spatial_shape, x.batch_size)


def on_a_line(positions, values, **options):
    indices = torch.tensor([[-1, -1] if position is None else [0, position] for position in positions])
    return SparseConvTensor(torch.tensor(values)[:, None].float(), indices, [8], 1, **options)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_from_dense_undoes_dense(shape):
    grid = random_grid(shape).requires_grad_()
    x = SparseConvTensor.from_dense(grid)
    assert x.indices.tolist() == grid.to_sparse(grid.ndim - 1).indices().T.tolist()
    assert torch.equal(x.dense(channels_first=False), grid)
    assert torch.equal(sparse.SparseSequential(sparse.ToDense(), nn.Identity())(x), grid.movedim(-1, 1))
    assert torch.equal(SparseConvTensor.from_dense(x.dense(), channels_first=True).features, x.features)
    assert torch.equal(torch.autograd.grad(x.features.sum(), grid)[0], (grid != 0).double())


def test_from_dense_keeps_nan_and_takes_nothing():
    x = SparseConvTensor.from_dense(torch.tensor([[[0.0], [torch.nan], [-0.0]]]))
    assert x.indices.tolist() == [[0, 1]]
    assert SparseConvTensor.from_dense(torch.zeros(2, 3, 4)).features.shape == (0, 4)
    with pytest.raises(ValueError, match=r"from_dense: dense must have a batch.+got \[3, 4\]"):
        SparseConvTensor.from_dense(torch.zeros(3, 4))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_sum_on_different_sites_is_the_dense_sum(shape):
    grids = [random_grid(shape).requires_grad_() for _ in range(3)]
    total, upstream = sum(map(shuffled, grids)).dense(channels_first=False), torch.randn_like(grids[0])
    torch.testing.assert_close(total, sum(grids))
    for grid, gradient in zip(grids, torch.autograd.grad(total, grids, upstream), strict=True):
        torch.testing.assert_close(gradient, upstream * (grid != 0))


def test_a_sum_has_the_first_rows_and_then_the_new_sites():
    total = on_a_line([5, None, 2], [1, 99, 2], padded=True) + on_a_line([7, 2, 0], [10, 20, 30])
    assert total.indices[:, 1].tolist() == [5, 2, 7, 0]
    assert total.features[:, 0].tolist() == [1, 22, 10, 30]
    assert not total.padded


def test_the_same_sites_in_another_order_add_by_site():
    assert (on_a_line([1, 2], [1, 2]) + on_a_line([2, 1], [10, 20])).features[:, 0].tolist() == [21, 12]


def test_a_residual_block_builds_its_rules_once(builds):
    x, layer = shuffled(random_grid([4, 5])), sparse.SubMConv2d(3, 3, 3).double()
    y = layer(x)
    assert torch.equal((y + x).features, y.features + x.features)
    layer(x + y + 1)
    assert builds.count("submanifold_rules") == 1


def test_an_inverse_layer_follows_a_sum_that_adds_no_site():
    x = on_a_line([0, 1, 6], [1, 2, 3])
    down, up = sparse.SparseConv1d(1, 1, 2, 2, indice_key="k"), sparse.SparseInverseConv1d(1, 1, 2, "k")
    y = down(x)
    some, new = (SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, at]]), [4], 1) for at in (3, 1))
    assert torch.equal(up(y + some).indices, x.indices)
    with pytest.raises(ValueError, match="indice_key must be that of an earlier strided layer"):
        up(y + new)


def test_a_sum_sees_a_write_into_the_indices():
    x = on_a_line([1, 2], [1, 2])
    y = sparse.SubMConv1d(1, 1, 3)(x)
    x.indices[:, 1] += 1
    torch.testing.assert_close((y + x).dense(), y.dense() + x.dense())


def test_a_sum_refuses_other_grids_and_sites_outside():
    x = on_a_line([1], [1])
    with pytest.raises(ValueError, match=r"\+ needs the same .+ got \[1, 8, 1\] and \[1, 8, 2\]"):
        x + x.replace_feature(torch.ones(1, 2))
    with pytest.raises(ValueError, match=r"indices must be within \[1, 8\], got \[0, 8\]"):
        x + on_a_line([8], [1])


@pytest.mark.slow
@pytest.mark.cpu
def test_sums_compile_whole():
    subm, grow = sparse.SubMConv2d(3, 3, 3).double(), sparse.SparseConv2d(3, 3, 3, padding=1).double()

    def model(features, indices):
        x = SparseConvTensor(features, indices, [4, 5], 2)
        return subm(subm(x) + x + grow(x)).dense()

    x = shuffled(random_grid([4, 5]))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x.features, x.indices), model(x.features, x.indices))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_repeats_split_into_first_rows(shape):
    indices = torch.stack([torch.randint(size, (60,)) for size in (2, *shape)], dim=1)
    x = SparseConvTensor(torch.randn(60, 2), indices, shape, 2)
    rows = list(map(tuple, indices.tolist()))
    distinct = list(dict.fromkeys(rows))
    firsts, sites = x.split_repeats()
    assert list(map(tuple, firsts.indices.tolist())) == distinct
    assert torch.equal(firsts.features, x.features[[rows.index(site) for site in distinct]])
    assert sites.tolist() == [distinct.index(row) for row in rows]
    assert firsts.split_repeats() is None


def test_repeats_follow_a_write_and_leave_padding_out():
    x = on_a_line([1, None, 2, None], [1, 2, 3, 4], padded=True)
    assert x.split_repeats() is None
    x.indices[2, 1] = 1
    assert x.split_repeats()[1].tolist() == [0, -1, 0, -1]
    x.indices[2, 1] = 8
    with pytest.raises(ValueError, match="indices must be within"):
        x.split_repeats()
