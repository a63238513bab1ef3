"""What the specs of the box operators share."""

import torch
from harness import Spec

ROTATED = [0, 1, 3, 4, 6]  # columns of a cuboid


def cuboids(*sizes, spread=3):
    """Sides of 1 to 4 at any angle, with centres within `spread` of the origin."""
    low, high = torch.tensor([[-spread, -spread, -1, 1, 1, 1, -4], [spread, spread, 1, 4, 4, 4, 4]])
    return low + torch.rand(*sizes, 7, dtype=torch.float64) * (high - low)


def quadrilaterals(count, spread=3):
    """Four points of an ellipse, one in each quarter. Every other one goes round backwards."""
    turns = (torch.arange(4) + 0.2 + 0.6 * torch.rand(count, 4, dtype=torch.float64)) * torch.pi / 2
    turns[::2] *= -1
    x, y, _, length, width, _, angle = cuboids(count, 1, spread=spread).unbind(dim=-1)
    along, across = length * turns.cos(), width * turns.sin()
    corners = x + along * angle.cos() - across * angle.sin(), y + along * angle.sin() + across * angle.cos()
    return torch.stack(corners, dim=-1).flatten(1)


def iou_spec(name, boxes):
    return Spec(
        name,
        lambda rows, columns: {"boxes1": boxes(rows), "boxes2": boxes(columns)},
        sizes={"rows": 9, "columns": 11},
        large={"rows": 130, "columns": 170},
        variables=("boxes1", "boxes2"),
        promotes=True,
        options=({}, {"mode": "intersection"}, {"mode": "iof"}),
    )


def nms_spec(name, columns):
    def build(boxes):
        return {
            "boxes": cuboids(boxes, spread=2)[:, columns],
            "scores": torch.randn(boxes, dtype=torch.float64),
            "iou_threshold": 0.1,
            "labels": torch.randint(-1, 1, (boxes,)),
            "padded": True,
        }

    return Spec(
        name,
        build,
        sizes={"boxes": 13},
        large={"boxes": 1500},
        options=({}, {"iou_threshold": 0.3, "max_count": 20}, {"max_count": 3}, {"max_count": -1}),
        optional=("labels",),
        coordinates=("boxes",),
    )


def scene(batch, points, boxes):
    return {"points": cuboids(batch, points)[..., :3].contiguous(), "boxes": cuboids(batch, boxes)}


def scene_spec(name, **others):
    return Spec(
        name,
        lambda **sizes: scene(**sizes) | others,
        sizes={"batch": 2, "points": 50, "boxes": 9},
        large={"points": 3000, "boxes": 70},
        coordinates=("points", "boxes"),
    )
