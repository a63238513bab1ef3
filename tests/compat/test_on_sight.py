"""`nms3d_on_sight` against its rule, pair by pair."""

import math

import pytest
import torch


def naive(boxes, scores, threshold):
    def is_in_front(x, y):
        return x > 1.73205 / 3 * abs(y)

    def off_ray(a, b):
        (xa, ya, *_, heading_a), (xb, yb, *_, heading_b) = a, b
        if not (math.hypot(xa - xb, ya - yb) < 5 and abs(heading_a - heading_b) < 0.523598):
            return 100
        if xa * xb + ya * yb <= 0 or is_in_front(xa, ya) or is_in_front(xb, yb):
            return 100
        return (xa * yb - ya * xb) ** 2 / (max(xa**2 + ya**2, xb**2 + yb**2) + 1e-4)

    rows, kept = boxes.tolist(), []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if all(off_ray(rows[earlier], rows[index]) >= threshold**2 for earlier in kept):
            kept.append(index)
    return kept


@pytest.mark.parametrize("threshold", [0, 0.003, 0.5, 10, 10.1])
@pytest.mark.parametrize(("side", "centre"), [(60, 0), (8, 0), (3, -20)])
def test_it_follows_the_rule(mx, threshold, side, centre):
    boxes, scores = torch.rand(600, 7), torch.randint(200, (600,)).float()
    boxes[:, :2] = (boxes[:, :2] - 0.5) * side + centre
    boxes[:5], boxes[5, 0], boxes[6, 1], boxes[7, 6], boxes[8:12] = 0, math.nan, math.inf, math.nan, boxes[12]
    assert mx.nms3d_on_sight(boxes, scores, threshold).tolist() == naive(boxes, scores, threshold)


def test_every_other_link_of_a_chain_stays(mx):
    boxes = torch.zeros(1001, 7)
    boxes[:, 0] = -10 - 4 * torch.arange(1001)
    assert mx.nms3d_on_sight(boxes, boxes[:, 0], 0.5).tolist() == list(range(0, 1001, 2))
