"""The Chamfer distances of chamferdist and mmcv, against a table of all pairs."""

import importlib

import pytest
import torch
from torch.testing import assert_close

import driveops.compat
from driveops.compat._mmcv.chamfer import chamfer_distance_backward, chamfer_distance_forward


@pytest.fixture
def clouds():
    return [torch.randn(2, count, 2, dtype=torch.float64, requires_grad=True) for count in (30, 17)]


@pytest.fixture
def chamfer():
    driveops.compat.install()
    return importlib.import_module("chamferdist").ChamferDistance()


def nearest(rows, others):
    return tuple((rows[:, :, None] - others[:, None]).square().sum(dim=3).min(dim=2))


@pytest.mark.parametrize(
    ("reduction", "reduce"), [("mean", torch.mean), ("sum", torch.sum), (None, torch.clone)]
)
def test_chamferdist_in_each_direction(chamfer, clouds, reduction, reduce):
    there, back = nearest(*clouds), nearest(*clouds[::-1])
    losses = [reduce(distances.sum(dim=1)) for distances, _ in (there, back)]
    assert_close(chamfer(*clouds, reduction=reduction), (losses[0], there))
    assert_close(chamfer(*clouds, reverse=True, reduction=reduction), (losses[1], back))
    both = chamfer(*clouds, bidirectional=True, reduction=reduction)
    assert_close(both, (*losses, there + back))
    assert_close(*(torch.autograd.grad((each[0] + 2 * each[1]).sum(), clouds) for each in (both, losses)))


def test_chamferdist_gives_zeros_for_an_empty_target(chamfer):
    loss, (distances, indices) = chamfer(torch.ones(1, 2, 3), torch.ones(1, 0, 3))
    assert (loss.item(), distances.tolist(), indices.tolist()) == (0, [[0, 0]], [[0, 0]])


def test_chamferdist_names_a_bad_argument(chamfer, clouds):
    with pytest.raises(ValueError, match=r"target_cloud must be \[B=2, M, D=2\]"):
        chamfer(clouds[0], clouds[1][:1])
    with pytest.raises(ValueError, match="reduction must be"):
        chamfer(*clouds, reduction="max")


def test_the_stand_in_is_in_the_report(chamfer):
    assert driveops.compat.report()["chamferdist"] == "Stands in for the whole package."


def test_a_real_chamferdist_wins(write):
    write("chamferdist/__init__.py", "ChamferDistance = 'real'")
    driveops.compat.install()
    assert importlib.import_module("chamferdist").ChamferDistance == "real"
    assert "chamferdist" not in driveops.compat.report()


def test_a_probe_does_not_find_the_stand_in(write):
    write("prober.py", "try:\n    import chamferdist\nexcept ImportError:\n    chamferdist = None")
    driveops.compat.install()
    assert importlib.import_module("prober").chamferdist is None


@pytest.mark.parametrize("count", [17, 0])
def test_mmcv_fills_its_buffers(clouds, count):
    first, second = clouds[0].detach(), clouds[1].detach()[:, :count]
    distances = [torch.full(each.shape[:2], 7.0) for each in (first, second)]
    indices, upstream = [each.int() for each in distances], [torch.randn_like(each) for each in distances]
    gradients = [torch.full(each.shape, 7.0) for each in (first, second)]
    chamfer_distance_forward(first, second, *distances, *indices)
    chamfer_distance_backward(first, second, *indices, *upstream, *gradients)
    if count == 0:
        assert not any(each.any() for each in (*distances, *indices, *gradients))
        return
    expected, expected_indices = zip(nearest(*clouds), nearest(*clouds[::-1]), strict=True)
    assert_close(
        (distances, indices, gradients),
        (expected, expected_indices, torch.autograd.grad(expected, clouds, upstream)),
        check_dtype=False,
        rtol=1e-6,
        atol=1e-6,
    )
