import pytest
import torch

import driveops
from driveops import anchor_residuals, assign_anchors
from driveops_testing.workloads.anchors import THRESHOLDS, anchor_grid, boxes_on_grid

pytestmark = pytest.mark.usefixtures("variant")


@pytest.mark.parametrize("steal", [False, True])
@pytest.mark.parametrize("order", [torch.arange, torch.randperm])
def test_ties_that_rounding_decides_on_a_real_grid(steal, order):
    """A box that lies within several anchors has equal IoUs with them, but for their corners' last bits."""
    anchors, classes = anchor_grid(20, 23)
    boxes, _ = boxes_on_grid(20, 23, 2, 40)
    boxes[..., 3:5] *= 0.6
    rows = order(len(anchors))
    inputs = anchors[rows], boxes, classes[rows]
    matches = assign_anchors(*inputs, **THRESHOLDS, steal=steal)
    assert torch.equal(matches, driveops.reference.assign_anchors(*inputs, **THRESHOLDS, steal=steal))
    assert (matches != assign_anchors(*inputs, **THRESHOLDS, min_iou=2.0)).sum() > 200


def test_a_box_is_turned_only_past_45_degrees():
    anchors = torch.tensor([[0.0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 1, 4, 1, 0]])
    diagonal = torch.tensor(torch.pi / 4)
    boxes = anchors[:1].repeat(4, 1, 1)
    boxes[:, 0, 6] = torch.stack([diagonal, diagonal.nextafter(diagonal + 1), -diagonal * 2, diagonal * 4])
    assert assign_anchors(anchors, boxes).tolist() == [[0, -1], [-1, 0], [-1, 0], [0, -1]]


def test_residuals_decode_to_the_boxes():
    anchors, classes = anchor_grid(12, 12)
    boxes, box_classes = boxes_on_grid(12, 12, 1, 5)
    matches = assign_anchors(anchors, boxes, classes, box_classes, **THRESHOLDS)
    residuals = anchor_residuals(anchors.requires_grad_(), boxes, matches)
    assert not residuals.requires_grad
    positive = matches[0] >= 0
    start, steps = anchors[positive], residuals[0, positive]
    scales = torch.cat([start[:, 3:5].norm(dim=1, keepdim=True).expand(-1, 2), start[:, 5:6]], dim=1)
    parts = start[:, :3] + steps[:, :3] * scales, start[:, 3:6] * steps[:, 3:6].exp(), (start + steps)[:, 6:]
    assert len(start) >= 5
    torch.testing.assert_close(torch.cat(parts, dim=1), boxes[0, matches[0, positive]])


def with_bad_class(number):
    anchors = torch.ones(2, 7)
    return assign_anchors(anchors, anchors[None], torch.tensor([1, number]), positive_iou=(0.5, 0.5))


def with_bad_match(number):
    return anchor_residuals(torch.ones(2, 7), torch.ones(1, 2, 7), torch.tensor([[1, number]]))


@pytest.mark.cpu
@pytest.mark.parametrize("number", [2, 2**32])
def test_a_bad_index_is_an_error_on_the_cpu(number):
    with pytest.raises(
        ValueError, match=f"^assign_anchors: anchor_classes must be from 0 to 1.*got {number}$"
    ):
        with_bad_class(number)
    with pytest.raises(ValueError, match=f"^anchor_residuals: matches must be below M=2, got {number}$"):
        with_bad_match(number)


@pytest.mark.cuda
@pytest.mark.parametrize("number", [2, 2**32])
def test_a_bad_index_marks_only_its_anchor_on_cuda(number):
    assert with_bad_class(number).tolist() == with_bad_class(-number).tolist() == [[0, -2]]
    assert with_bad_match(number).isnan().sum(dim=2).tolist() == [[0, 7]]
