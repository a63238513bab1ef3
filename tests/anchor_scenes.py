"""Batches of boxes that are hard for an anchor assigner, for the tests of both libraries' heads."""

import math

import torch


def scenes(anchors, num_classes, num_random):
    """By name, a batch of `(boxes [M, 7], labels [M])` among these anchors `[A, 7]`. Labels count from 0."""
    torch.manual_seed(0)
    low, high = anchors[:, :2].amin(0), anchors[:, :2].amax(0)

    def on_anchors(count):
        return anchors[torch.randint(len(anchors), (count,))]

    def scattered(count):
        boxes = on_anchors(count)
        boxes[:, :3] += torch.randn(count, 3) * 0.4
        boxes[:, 3:6] *= 0.6 + 0.8 * torch.rand(count, 3)
        boxes[:, 6] = torch.randn(count) * 4
        return boxes

    def with_columns(boxes, columns, values):
        boxes[:, columns] = torch.as_tensor(values).view(len(boxes), -1)
        return boxes

    # Each multiple of 45 degrees, with the float32 numbers next to it.
    eighths = torch.arange(-8, 9) * (math.pi / 4)
    angles = torch.cat([eighths, eighths.nextafter(eighths + 1), eighths.nextafter(eighths - 1)])
    border = torch.stack([low, high, low - 0.7, high + 0.7, low - 500, high + 1e30])
    sizes = [
        [0, 0, 0],
        [0, 2, 1],
        [4, 2, 0],
        [-4, -2, 1],
        [4, -2, 1],
        [4, 2, -1],
        [5e-6, 2, 1],
        [1e4, 1e4, 1],
    ]
    twins = scattered(6)
    batches = {
        "ordinary": [scattered(12), scattered(5)],
        "one sample without boxes": [scattered(0), scattered(1)],
        "no boxes": [scattered(0), scattered(0)],
        "on and past the border": [with_columns(scattered(6), [0, 1], border) for _ in range(2)],
        "coinciding": [twins.repeat(3, 1), on_anchors(5).repeat(2, 1)],
        "within anchors": [on_anchors(20) * torch.tensor([1, 1, 1, 0.7, 0.75, 1, 1]), on_anchors(1)],
        "diagonal": [with_columns(scattered(len(angles)), [6], angles) for _ in range(2)],
        "degenerate": [with_columns(scattered(len(sizes)), [3, 4, 5], sizes) for _ in range(3)],
        "crowded": [scattered(num_random), scattered(num_random // 2)],
    }
    return {
        name: [(boxes, torch.randint(num_classes, (len(boxes),))) for boxes in batch]
        for name, batch in batches.items()
    }


def assert_same_targets(ours, theirs, case):
    """Integers are equal and the rest close, in the same dtypes and shapes."""
    torch.testing.assert_close(
        ours, theirs, rtol=2e-6, atol=1e-6, equal_nan=True, msg=lambda message: f"{case}: {message}"
    )
