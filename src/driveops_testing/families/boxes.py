"""What the box operators share."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops_testing.arguments import Arguments
from driveops_testing.extremes import all_equal, with_outlier
from driveops_testing.opinfo import CheckCase, Extremes, Growth, OpInfo


def cuboids(*sizes: int, spread: float = 3) -> Tensor:
    """Sides of 1 to 4 at any angle, with centres within `spread` of the origin."""
    low, high = torch.tensor([[-spread, -spread, -1, 1, 1, 1, -4], [spread, spread, 1, 4, 4, 4, 4]])
    boxes: Tensor = low + torch.rand(*sizes, 7, dtype=torch.float64) * (high - low)
    return boxes


def _car_park(count: int, side: float) -> Tensor:
    spread = torch.tensor([side, side, 0.2, 1, 0.5, 0.2, 2 * math.pi])
    return torch.tensor([0, 0, 0, 4, 1.6, 1.5, 0]) + torch.rand(count, 7) * spread


def _extreme_boxes(cars: Tensor) -> dict[str, Tensor]:
    return {
        "all equal": all_equal(cars),
        "one far box": with_outlier(cars, slice(2)),
        "one huge box": with_outlier(cars, slice(3, 6)),
    }


def iou_op(
    name: str, draw: Callable[[int], Tensor], from_cuboids: Callable[[Tensor], Tensor], **fields: Any
) -> OpInfo:
    """`draw` gives so many of the operator's boxes, and `from_cuboids` converts `[N, 7]` to them."""

    def pairs(cars: Tensor) -> Arguments:
        return dict.fromkeys(("boxes1", "boxes2"), from_cuboids(cars))

    def extremes(n: int) -> Extremes:
        cars = _car_park(4 * n, 2 * n)
        return Extremes(pairs(cars), {key: pairs(boxes) for key, boxes in _extreme_boxes(cars).items()})

    return OpInfo(
        name,
        lambda rows, columns: {"boxes1": draw(rows), "boxes2": draw(columns)},
        sizes={"rows": 9, "columns": 11},
        large_sizes={"rows": 130, "columns": 170},
        variables=("boxes1", "boxes2"),
        promotes=True,
        options=({}, {"mode": "intersection"}, {"mode": "iof"}),
        check_cases=[CheckCase({"columns": 35}), CheckCase({"columns": 9}, {"mode": "iof", "paired": True})],
        extremes_func=extremes,
        **fields,
    )


def nms_op(name: str, columns: list[int], **fields: Any) -> OpInfo:
    """Its boxes are these columns of a cuboid."""

    def sample_inputs(boxes: int) -> Arguments:
        return {
            "boxes": cuboids(boxes, spread=2)[:, columns],
            "scores": torch.randn(boxes, dtype=torch.float64),
            "iou_threshold": 0.1,
            "labels": torch.randint(-1, 1, (boxes,)),
            "padded": True,
        }

    def extremes(n: int) -> Extremes:
        cars, crowd = _car_park(n * n, 2 * n), _car_park(n * n, 2)
        changes: dict[str, Arguments] = {
            key: {"boxes": boxes[:, columns]} for key, boxes in _extreme_boxes(cars).items()
        }
        for threshold in 0, 0.9, 0.99, 1:
            changes[f"a crowd at {threshold}"] = {"boxes": crowd[:, columns], "iou_threshold": threshold}
        changes["all equal at 1"] = changes["all equal"] | {"iou_threshold": 1}
        changes["a label each"] = changes["all equal"] | {"labels": torch.randperm(n * n)}
        concentric = cars * torch.tensor([0, 0, 0, 1, 1, 1, 0])
        changes["one centre at 0.99"] = {"boxes": concentric[:, columns], "iou_threshold": 0.99}
        changes["equal scores"] = {"scores": torch.ones(n * n)}
        return Extremes(
            {"boxes": cars[:, columns], "scores": torch.rand(n * n), "iou_threshold": 0.5}, changes
        )

    return OpInfo(
        name,
        sample_inputs,
        sizes={"boxes": 13},
        large_sizes={"boxes": 1500},
        options=({}, {"iou_threshold": 0.3, "max_count": 20}, {"max_count": 3}, {"max_count": -1}),
        optional=("labels",),
        coordinates=("boxes",),
        check_cases=[
            CheckCase({"boxes": 150}, {"iou_threshold": 0.05}),
            CheckCase({"boxes": 150}, {"iou_threshold": 0.5, "max_count": 9, "labels": None}),
        ],
        extremes_func=extremes,
        tenfold=Growth.MORE_SCENES,
        **fields,
    )


def scene(batch: int, points: int, boxes: int) -> Arguments:
    return {"points": cuboids(batch, points)[..., :3].contiguous(), "boxes": cuboids(batch, boxes)}


def scene_extremes(n: int, **settings: Any) -> Extremes:
    """n * n points and n boxes."""
    cars, points = _car_park(n, 2 * n), _car_park(n * n, 2 * n)[None, :, :3]
    changes = {key: {"boxes": boxes[None]} for key, boxes in _extreme_boxes(cars).items()}
    changes["all points in all boxes"] = changes["all equal"] | {"points": cars[0, :3].repeat(1, n * n, 1)}
    return Extremes({"points": points, "boxes": cars[None], **settings}, changes)


def scene_op(name: str, num_samples: int | None = None, **fields: Any) -> OpInfo:
    """An operator of points and boxes. `num_samples` is the sample inputs', if it takes one."""

    def samples(count: int | None) -> Arguments:
        return {} if num_samples is None else {"num_samples": count}

    return OpInfo(
        name,
        lambda **sizes: scene(**sizes) | samples(num_samples),
        sizes={"batch": 2, "points": 50, "boxes": 9},
        large_sizes={"points": 3000, "boxes": 70},
        coordinates=("points", "boxes"),
        check_cases=[CheckCase({"points": 700, "boxes": 35}, samples(90))],
        extremes_func=lambda n: scene_extremes(n, **samples(16)),
        **fields,
    )
