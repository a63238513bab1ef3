"""FlashOCC's compiled modules, called as its wrappers call them, against loops."""

import importlib
import itertools

import pytest
import torch
from torch.testing import assert_close

import driveops.compat

GRID = 2, 3, 4, 5  # B, Z, Y, X


@pytest.fixture
def load(write):
    def load_extension(name):
        write("flashocc/__init__.py")
        write(f"flashocc/{name}/__init__.py")
        driveops.compat.install(only="vendored")
        return importlib.import_module(f"flashocc.{name}.{name}_ext")

    return load_extension


def _sorted_points(count):
    """Features, and the coordinates, lengths and starts. Some cells are outside the grid."""
    coords = torch.stack([torch.randint(-1, size + 1, (count,)) for size in reversed(GRID)], dim=1)
    cells, lengths = coords.unique(dim=0, return_counts=True)
    coords = cells.repeat_interleave(lengths, dim=0)
    return torch.randn(count, 6), coords.int(), lengths.int(), (lengths.cumsum(0) - lengths).int()


def _cells_and_rows(coords, lengths, starts):
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        cell = tuple(reversed(coords[start].tolist()))
        if all(0 <= index < size for index, size in zip(cell, GRID, strict=True)):
            yield cell, slice(start, start + length)


@pytest.mark.parametrize("count", [0, 1, 900])
@pytest.mark.parametrize("method", ["sum", "max"])
def test_pools(load, method, count):
    extension, (feats, *intervals) = load("bev_pool"), _sorted_points(count)
    if method == "max":
        feats[::7, 0] = torch.nan
    expected, out_grad, grad = torch.zeros(*GRID, 6), torch.randn(*GRID, 6), torch.zeros_like(feats)
    for cell, rows in _cells_and_rows(*intervals):
        if method == "sum":
            expected[cell], grad[rows] = feats[rows].sum(0), out_grad[cell]
        else:
            expected[cell], grad[rows.start] = feats[rows].nan_to_num(0).amax(0).relu(), out_grad[cell]
    assert_close(getattr(extension, f"bev_{method}_pool_forward")(feats, *intervals, *GRID), expected)
    assert_close(getattr(extension, f"bev_{method}_pool_backward")(out_grad, *intervals, *GRID), grad)


def test_the_maximums_gradient_comes_with_a_notice(load, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("DRIVEOPS_COMPAT_JOB", f"{id(tmp_path)}-{tmp_path.parent.name}")
    load("bev_pool").bev_max_pool_backward(torch.ones(*GRID, 6), *_sorted_points(9)[1:], *GRID)
    assert "goes to its first point" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["sum", "max"])
def test_an_interval_past_the_rows_is_refused(load, method):
    feats, coords, lengths, starts = _sorted_points(9)
    with pytest.raises(ValueError, match="runs that lie within the rows"):
        getattr(load("bev_pool"), f"bev_{method}_pool_forward")(feats, coords, lengths, starts + 1, *GRID)


@pytest.mark.parametrize("count", [0, 1, 7, 60])
def test_a_voxel_gets_the_first_nearest_instance_of_its_class(load, count):
    labels, keys, class_of = torch.randint(7, (7, 6, 4)), [4, 2, 1, 5], [-1, 3, 0, -1, 1, 2]
    classes, centres, ids = (
        torch.randint(3, (count,)),
        torch.randint(-2, 8, (count, 3)),
        torch.randperm(count) + 18,
    )
    expected = labels.clone()
    for voxel in itertools.product(*map(range, labels.shape)):
        if (label := labels[voxel]) in keys:
            distances = (centres - torch.tensor(voxel)).square().sum(dim=1).tolist()
            own = [index for index in range(count) if classes[index] == class_of[label]]
            expected[voxel] = ids[min(own, key=distances.__getitem__)] if own else 0
    inputs = [torch.as_tensor(each).int() for each in (labels, keys, class_of, classes, centres, ids)]
    result = torch.zeros_like(inputs[0])
    load("nearest_assign").nearest_assign_forward(*inputs, result)
    assert_close(result, expected.int())


def test_a_label_without_a_class_is_refused(load):
    grid, one = torch.zeros(2, 2, 2).int(), torch.ones(1).int()
    with pytest.raises(ValueError, match=r"l2s_key must hold labels from 0 to 0, got \[1\]"):
        load("nearest_assign").nearest_assign_forward(
            grid, one, one, one, one.expand(1, 3), one, grid.clone()
        )
