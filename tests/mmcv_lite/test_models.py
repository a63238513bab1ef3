"""mmdetection3d, unedited: on the real frames, or in a clone on the generated street."""

import pytest
import torch
from detectors import MODELS, Detector

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_infers_and_takes_a_training_step(name):
    detector = Detector(name)
    found = detector.infer()
    assert len(found) == 2
    assert all(each.bboxes_3d.tensor.isfinite().all() and each.scores_3d.isfinite().all() for each in found)

    losses = detector.losses()
    assert all(loss.isfinite() for loss in losses.values())
    parameters = [parameter for parameter in detector.model.parameters() if parameter.grad is not None]
    assert all(parameter.grad.isfinite().all() for parameter in parameters)
    before = parameters[0].clone()
    assert parameters[0] is next(detector.model.parameters())  # the gradient went through every operator
    torch.optim.SGD(parameters, lr=1e-3).step()
    assert not torch.equal(parameters[0], before)
