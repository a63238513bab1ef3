"""The heads' operators beside the code that they replace in mmdetection3d, at batch 2 on a CPU.

It needs the stack `mmdet3d-1.4`. Usage: python tools/bench_heads.py
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

import driveops
import driveops.compat
from driveops_testing.bench.meters import CpuMeter
from driveops_testing.bench.timing import median_seconds
from driveops_testing.workloads.boxes import cars, proposals

Job = tuple[str, Callable[[], object], Callable[[], object]]  # a name, ours and the library's


def _truth(detector: Any) -> tuple[list[Any], torch.Tensor, torch.Tensor]:
    """As the library has it, and padded."""
    instances = [each.gt_instances_3d for each in detector.batch()["data_samples"]]
    boxes = pad_sequence([each.bboxes_3d.tensor for each in instances], batch_first=True)
    return instances, boxes, pad_sequence([each.labels_3d for each in instances], True, padding_value=-1)


def _centers(detector: Any) -> Iterator[Job]:
    head, (instances, boxes, labels) = detector.model.pts_bbox_head, _truth(detector)
    grid = 128, head.train_cfg.voxel_size, head.train_cfg.point_cloud_range
    yield (
        f"center_targets, {boxes.shape[1]} boxes",
        lambda: driveops.center_targets(boxes, labels, head.num_classes, *grid, stride=4, max_boxes=500),
        lambda: head.get_targets(instances),
    )


def _anchors(name: str, detector: Any, size: tuple[int, int]) -> Iterator[Job]:
    head, (instances, boxes, labels) = detector.model.bbox_head, _truth(detector)
    (grid,) = head.prior_generator.grid_anchors([size], device="cpu")  # z, y, x, class, angle, column
    anchors, classes = grid.reshape(-1, 7), torch.arange(3)[:, None].expand(grid.shape[:5]).flatten()
    options: dict[str, Any] = {
        ours: [getattr(each, theirs) for each in head.bbox_assigner]
        for ours, theirs in {
            "positive_iou": "pos_iou_thr",
            "negative_iou": "neg_iou_thr",
            "min_iou": "min_pos_iou",
        }.items()
    }

    def assign() -> torch.Tensor:
        by_class = labels if head.assign_per_class else None
        matches = driveops.assign_anchors(anchors, boxes, classes, by_class, steal=True, **options)
        return driveops.anchor_residuals(anchors, boxes, matches, from_bottom=True)

    yield (
        f"assign_anchors and anchor_residuals, {name}",
        assign,
        lambda: head.anchor_target_3d([[grid]] * 2, instances, [{}] * 2, num_classes=3),
    )


def _matching(queries: int, boxes: int) -> Iterator[Job]:
    solve = importlib.import_module("scipy.optimize").linear_sum_assignment
    cost = torch.cdist(torch.rand(2, queries, 3), torch.rand(2, boxes, 3), p=1)
    matrices = list(cost.numpy())
    yield (
        f"linear_assignment, {queries} x {boxes}",
        lambda: driveops.linear_assignment(cost),
        lambda: [solve(each) for each in matrices],
    )


def _circle_nms(detector: Any) -> Iterator[Job]:
    """500 centres of 80 objects for each sample and task, in the order in which the head has them."""
    suppress = importlib.import_module("mmdet3d.models.layers").circle_nms
    squares = detector.model.pts_bbox_head.test_cfg["min_radius"] * 2
    centers = torch.stack([proposals(cars(80, 100), 500)[torch.randperm(500), :2] for _ in squares])
    scores = torch.rand(len(squares), 500).sort(descending=True).values
    labels, radii = torch.arange(len(squares))[:, None].expand_as(scores), torch.tensor(squares).sqrt()
    rows = list(torch.cat([centers, scores[..., None]], dim=2).numpy())
    yield (
        f"nms_circle, {len(squares)} x 500 centres",
        lambda: driveops.nms_circle(centers, scores, radii, labels=labels, max_count=83, padded=True),
        lambda: [
            suppress(each, square, post_max_size=83) for each, square in zip(rows, squares, strict=True)
        ],
    )


def _scatter(name: str, detector: Any) -> Iterator[Job]:
    model = detector.model
    layer = getattr(model, "pts_middle_encoder", None) or model.middle_encoder
    coords = model.data_preprocessor(detector.batch(), True)["inputs"]["voxels"]["coors"]
    features = torch.randn(len(coords), layer.in_channels)
    yield (
        f"scatter_pillars, {name}",
        lambda: driveops.scatter_pillars(features, coords, (2, layer.ny, layer.nx)),
        lambda: layer(features, coords, 2),
    )


def _jobs() -> Iterator[Job]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    names = "centerpoint-pillar", "pointpillars", "second"
    centerpoint, pointpillars, second = map(importlib.import_module("detectors").Detector, names)
    yield from _centers(centerpoint)
    yield from _anchors("SECOND", second, (200, 176))
    yield from _anchors("PointPillars", pointpillars, (248, 216))
    for size in (200, 60), (900, 40), (900, 300), (10, 5):
        yield from _matching(*size)
    yield from _circle_nms(centerpoint)
    yield from _scatter("PointPillars", pointpillars)
    yield from _scatter("CenterPoint", centerpoint)


def main() -> None:
    driveops.compat.install(only="mmcv")  # without the speed-ups
    for name, ours, theirs in _jobs():
        ours(), theirs()
        seconds = median_seconds({"ours": ours, "theirs": theirs}, CpuMeter(), rounds=3)
        times = f"{seconds['ours'] * 1e3:8.3f} ms, the library {seconds['theirs'] * 1e3:8.3f} ms"
        print(f"{name:<50}{times}: {seconds['theirs'] / seconds['ours']:.1f}x", flush=True)


if __name__ == "__main__":
    main()
