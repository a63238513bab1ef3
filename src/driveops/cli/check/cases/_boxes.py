from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from driveops.cli.check.cases._draw import Arguments, Cases, uniform


def _anchor_response_flags() -> Iterator[Arguments]:
    yield {"boxes": uniform(-8, 60, 19, 4), "featmap_size": (5, 7), "stride": (8, 4), "num_base_anchors": 3}


def _cuboids(*sizes: int) -> Tensor:
    return uniform([-4, -4, -1, 1, 1, 1, -4], [4, 4, 1, 4, 4, 4, 4], *sizes, 7)


def _rectangles(count: int) -> Tensor:
    return _cuboids(count)[:, [0, 1, 3, 4, 6]]


def _quadrilaterals(count: int) -> Tensor:
    return (
        uniform(-0.4, 0.4, count, 8)
        + torch.tensor([0, 0, 3, 0, 3, 2, 0, 2])
        + uniform(-3, 3, count, 2).repeat(1, 4)
    )


def _box_iou(boxes: Callable[[int], Tensor]) -> Iterator[Arguments]:
    for count, mode in (35, "iou"), (9, "iof"):
        pair = {"boxes1": boxes(9).requires_grad_(), "boxes2": boxes(count).requires_grad_()}
        yield pair | {"mode": mode, "paired": count == 9}


def _nms(columns: list[int]) -> Iterator[Arguments]:
    boxes = {"boxes": _cuboids(150)[:, columns], "scores": torch.rand(150), "padded": True}
    yield boxes | {"iou_threshold": 0.05, "labels": torch.randint(2, (150,))}
    yield boxes | {"iou_threshold": 0.5, "max_count": 9}


def _scene(**others: Any) -> Iterator[Arguments]:
    yield {"points": _cuboids(2, 700)[..., :3], "boxes": _cuboids(2, 35), **others}


def _roi_aware_pool_3d() -> Iterator[Arguments]:
    for mode, most in ("max", None), ("mean", 3):
        scene = next(_scene(output_size=(3, 2, 1), mode=mode, max_points=most))
        yield {"features": torch.randn(2, 700, 20, requires_grad=True), **scene}


CASES: Cases = {
    "anchor_response_flags": _anchor_response_flags,
    "box_iou_rotated": partial(_box_iou, _rectangles),
    "box_iou_3d": partial(_box_iou, _cuboids),
    "box_iou_quadrilateral": partial(_box_iou, _quadrilaterals),
    "nms_rotated": partial(_nms, [0, 1, 3, 4, 6]),
    "nms_cxcywh": partial(_nms, [0, 1, 3, 4]),
    "nms_bev": partial(_nms, list(range(7))),
    "points_in_boxes": _scene,
    "points_in_boxes_mask": _scene,
    "sample_points_in_boxes": partial(_scene, num_samples=90),
    "roi_aware_pool_3d": _roi_aware_pool_3d,
}
