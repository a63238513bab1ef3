"""mmdetection3d, unedited: on the real frames, or in a clone on the generated street."""

import pytest
import torch
from detectors import MODELS, Detector

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]

# With seeded weights no RoI overlaps an object enough, and the loss then leaves this head out.
UNTRAINED = {"part-a2": "roi_head.bbox_head.conv_reg."}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_infers_and_takes_a_training_step(name):
    detector = Detector(name)
    found = detector.infer()
    assert len(found) == 2
    assert all(each.bboxes_3d.tensor.isfinite().all() and each.scores_3d.isfinite().all() for each in found)

    losses = detector.losses()
    assert all(loss.isfinite() for loss in losses.values())
    parameters = {
        path: parameter
        for path, parameter in detector.model.named_parameters()
        if not path.startswith(UNTRAINED.get(name, ()))
    }
    assert [path for path, parameter in parameters.items() if parameter.grad is None] == []
    assert all(parameter.grad.isfinite().all() for parameter in parameters.values())
    first = next(iter(parameters.values()))
    before = first.clone()
    torch.optim.SGD(parameters.values(), lr=1e-3).step()
    assert not torch.equal(first, before)
