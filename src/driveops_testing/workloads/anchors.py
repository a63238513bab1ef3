"""The anchors of PointPillars on KITTI, and a batch of boxes among them."""

import torch
from torch import Tensor

from driveops_testing.workloads.variants import batch

SIZES = (0.8, 0.6, 1.73), (1.76, 0.6, 1.73), (3.9, 1.6, 1.56)  # pedestrians, cyclists and cars, in metres
THRESHOLDS = {"positive_iou": (0.5, 0.5, 0.6), "negative_iou": (0.35, 0.35, 0.45)}
CELL = 0.32  # metres


def anchor_grid(rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """Anchors `[rows * columns * 6, 7]`, of three sizes at two angles in each cell, and their classes."""
    y, x, classes, turns = torch.cartesian_prod(*map(torch.arange, (rows, columns, len(SIZES), 2))).unbind(1)
    centres = torch.stack([(x + 0.5) * CELL, (y + 0.5) * CELL, torch.full(x.shape, -1.0)], dim=1)
    return torch.cat([centres, torch.tensor(SIZES)[classes], turns[:, None] * 1.57], dim=1), classes.clone()


def boxes_on_grid(rows: int, columns: int, batch_size: int, count: int) -> tuple[Tensor, Tensor]:
    """Boxes `[batch_size, count, 7]` of about the anchors' sizes, at any heading, and their classes."""
    classes = torch.randint(len(SIZES), (batch_size, count))
    centres = torch.rand(batch_size, count, 3) * torch.tensor([columns * CELL, rows * CELL, -2])
    sizes = torch.tensor(SIZES)[classes] * (0.8 + 0.4 * torch.rand(batch_size, count, 3))
    return torch.cat([centres, sizes, (torch.rand(batch_size, count, 1) - 0.5) * 7], dim=2), classes


def kitti_scene(variant: str) -> tuple[str, tuple[Tensor, Tensor, Tensor, Tensor]]:
    """A description, and the tensors that `assign_anchors` takes. With pasted ones, KITTI has 40 boxes."""
    grid, scene = ((8, 8), (1, 4)) if variant == "small" else ((248, 216), (batch(variant, 2), 40))
    (anchors, anchor_classes), (boxes, box_classes) = anchor_grid(*grid), boxes_on_grid(*grid, *scene)
    description = f"batch {len(boxes)}, {len(anchors):,} anchors and {boxes.shape[1]} boxes"
    return description, (anchors, boxes, anchor_classes, box_classes)
