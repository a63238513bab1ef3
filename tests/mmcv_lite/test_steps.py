"""Whole training steps, with all speed-ups and with none."""

import pytest
import torch
from detectors import Detector
from speedups import both_ways

from driveops_testing.calls import counted_calls

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]


@pytest.mark.parametrize(
    ("name", "max_calls", "fall_of_waits"),
    [("centerpoint-pillar", 900, 10), ("second", 600, 2), ("pointpillars", 450, 2)],
)
def test_a_step_makes_few_calls_and_has_the_same_losses_and_gradients(name, max_calls, fall_of_waits):
    detector = Detector(name)
    parameters = dict(detector.model.train().named_parameters())

    def step():
        batch = detector.batch()
        with counted_calls() as counts:
            total, losses = detector.forward(batch)
        gradients = torch.autograd.grad(total, list(parameters.values()))
        return losses, dict(zip(parameters, gradients, strict=True)), counts

    (losses, gradients, counts), (their_losses, their_gradients, their_counts) = both_ways(step)
    assert counts.calls.total() <= max_calls < their_counts.calls.total()
    assert fall_of_waits * counts.waits.total() <= their_counts.waits.total()
    torch.testing.assert_close(losses, their_losses, rtol=1e-6, atol=0)
    for path, theirs in their_gradients.items():
        assert torch.dist(gradients[path], theirs) <= 1e-4 * theirs.norm(), path
