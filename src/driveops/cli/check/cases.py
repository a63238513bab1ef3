"""Small inputs that between them reach every kernel. The first argument of each has the features."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.workload import random_features

Arguments = dict[str, Any]

# Kernels differ for few channels, for whole vectors of them, and for channels that are innermost.
_CHANNELS = ((3, False), (20, False), (20, True), (9, True))


def _uniform(low: Any, high: Any, *sizes: int) -> Tensor:
    return torch.lerp(torch.tensor(low).float(), torch.tensor(high).float(), torch.rand(sizes))


def _deformable_aggregation() -> Iterator[Arguments]:
    for num_channels in 6, 40:
        maps = [torch.randn(2, 3, num_channels, *level) for level in ((6, 9), (3, 4))]
        features, spatial_shapes, level_start_index = driveops.pack_feature_maps(maps)
        yield {
            "features": features.requires_grad_(),
            "spatial_shapes": spatial_shapes,
            "level_start_index": level_start_index,
            "sampling_locations": _uniform(-0.2, 1.2, 2, 5, 47, 3, 2).requires_grad_(),
            "weights": torch.randn(2, 5, 47, 3, 2, 2).requires_grad_(),
        }


def _roi_align_rotated() -> Iterator[Arguments]:
    for sampling_ratio, (num_channels, channels_last) in zip((2, 0, 3, 12), _CHANNELS, strict=True):
        rois = _uniform([0, -2, -2, 1, 1, -3], [2, 24, 40, 30, 20, 3], 5, 6)
        rois[:, 0].floor_()
        yield {
            "input": random_features(2, num_channels, 19, 11, channels_last=channels_last),
            "rois": rois,
            "output_size": (3, 4),
            "spatial_scale": 0.5,
            "sampling_ratio": sampling_ratio,
            "aligned": channels_last,
            "clockwise": sampling_ratio == 0,
        }


def _bev_pool() -> Iterator[Arguments]:
    for num_rows, num_channels in (4000, 3), (3000, 20):
        yield {
            "feats": random_features(num_rows, num_channels),
            "coords": _uniform(-0.1, [3.1, 4.1, 1.1, 2.1], num_rows, 4).floor().long(),
            "grid_size": (2, 1, 3, 4),
        }


def _grid_sample_3d() -> Iterator[Arguments]:
    options = ("bilinear", "border"), ("bilinear", "zeros"), ("bilinear", "reflection"), ("nearest", "zeros")
    for (mode, padding_mode), (num_channels, channels_last) in zip(options, _CHANNELS, strict=True):
        yield {
            "input": random_features(2, num_channels, 3, 5, 7, channels_last=channels_last),
            "grid": _uniform(-1.3, 1.3, 2, 2, 4, 9, 3).requires_grad_(),
            "mode": mode,
            "padding_mode": padding_mode,
            "align_corners": channels_last,
        }
    # So many channels that a block on a GPU takes them in several steps.
    yield {"input": random_features(1, 604, 1, 2, 2), "grid": _uniform(-1, 1, 1, 1, 1, 40, 3)}


def _anchor_response_flags() -> Iterator[Arguments]:
    yield {"boxes": _uniform(-8, 60, 19, 4), "featmap_size": (5, 7), "stride": (8, 4), "num_base_anchors": 3}


def _cuboids(*sizes: int) -> Tensor:
    return _uniform([-4, -4, -1, 1, 1, 1, -4], [4, 4, 1, 4, 4, 4, 4], *sizes, 7)


def _rectangles(count: int) -> Tensor:
    return _cuboids(count)[:, [0, 1, 3, 4, 6]]


def _quadrilaterals(count: int) -> Tensor:
    return (
        _uniform(-0.4, 0.4, count, 8)
        + torch.tensor([0, 0, 3, 0, 3, 2, 0, 2])
        + _uniform(-3, 3, count, 2).repeat(1, 4)
    )


def _box_iou(boxes: Callable[[int], Tensor]) -> Iterator[Arguments]:
    for count, mode in (35, "iou"), (9, "iof"):
        pair = {"boxes1": boxes(9).requires_grad_(), "boxes2": boxes(count).requires_grad_()}
        yield pair | {"mode": mode, "aligned": count == 9}


def _nms(columns: list[int]) -> Iterator[Arguments]:
    boxes = {"boxes": _cuboids(150)[:, columns], "scores": torch.rand(150), "padded": True}
    yield boxes | {"iou_threshold": 0.05, "labels": torch.randint(2, (150,))}
    yield boxes | {"iou_threshold": 0.5, "max_count": 9}


def _scene(**others: Any) -> Iterator[Arguments]:
    yield {"points": _cuboids(2, 700)[..., :3], "boxes": _cuboids(2, 35), **others}


def _roi_aware_pool_3d() -> Iterator[Arguments]:
    for mode, most in ("max", None), ("mean", 3):
        scene = next(_scene(output_size=(3, 2, 1), mode=mode, max_points_per_cell=most))
        yield {"features": torch.randn(2, 700, 20, requires_grad=True), **scene}


CASES: dict[str, Callable[[], Iterator[Arguments]]] = {
    "deformable_aggregation": _deformable_aggregation,
    "roi_align_rotated": _roi_align_rotated,
    "bev_pool": _bev_pool,
    "grid_sample_3d": _grid_sample_3d,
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
