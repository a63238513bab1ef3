"""The focal loss, through mmcv's wrappers, against its definition in float64."""

import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.models


def defined(logits, target, gamma, alpha, weight):
    rows = []
    for row, kind in zip(logits.double().sigmoid(), target.tolist(), strict=True):
        terms = [
            -alpha * (1 - p) ** gamma * p.log() if column == kind else (alpha - 1) * p**gamma * (1 - p).log()
            for column, p in enumerate(row)
        ]
        rows.append(torch.stack(terms) * (1 if weight is None or kind == len(row) else weight[kind]))
    return torch.stack(rows)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("options", [(2.0, 0.25, None), (0.5, 0.6, torch.tensor([0.5, 2, 3]))])
def test_values_and_gradients(ops, options, reduction, dtype):
    logits, target = torch.randn(5, 3, dtype=dtype, requires_grad=True), torch.tensor([2, 3, 0, 1, 3])
    losses = defined(logits, target, *options)
    expected = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / 5}[reduction].to(dtype)
    actual, upstream = ops.sigmoid_focal_loss(logits, target, *options, reduction), torch.randn_like(expected)
    tolerance = {"rtol": 4 * torch.finfo(dtype).eps, "atol": 1e-6}
    assert_close(actual, expected, **tolerance)
    assert_close(*(torch.autograd.grad(loss, logits, upstream) for loss in (actual, expected)), **tolerance)


def test_the_module_gives_the_exact_loss_of_a_confident_mistake(ops):
    logits = torch.tensor([[20.0]], requires_grad=True)
    loss = ops.SigmoidFocalLoss(gamma=2.0, alpha=0.25)(logits, torch.tensor([1]))
    loss.backward()
    assert (loss.item(), logits.grad.item()) == pytest.approx((15, 0.75))


def test_no_rows(ops):
    logits = torch.zeros(0, 3, requires_grad=True)
    ops.sigmoid_focal_loss(logits, torch.zeros(0, dtype=torch.int64), 2.0, 0.25, None, "sum").backward()
    assert logits.grad.shape == (0, 3)


def test_the_mean_of_no_rows_is_0(ops):
    assert ops.sigmoid_focal_loss(torch.zeros(0, 3), torch.zeros(0, dtype=torch.int64)).item() == 0


def test_the_chamfer_distance_and_its_gradients(ops):
    clouds = [torch.randn(2, size, 2, requires_grad=True) for size in (9, 6)]
    squares = torch.cdist(*(cloud.double() for cloud in clouds)).square()
    there, back = squares.min(dim=2), squares.min(dim=1)
    *distances, nearest, nearest_back = ops.chamfer_distance(*clouds)
    assert torch.equal(nearest.long(), there.indices)
    assert torch.equal(nearest_back.long(), back.indices)

    def with_gradients(first, second):
        return first.float(), second.float(), *torch.autograd.grad(first.sum() + 2 * second.sum(), clouds)

    assert_close(with_gradients(*distances), with_gradients(there.values, back.values))
