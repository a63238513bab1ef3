"""The predictions of mmdetection3d's detectors, without a branch on the data."""

import math
import sys
from collections.abc import Sequence
from itertools import accumulate
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

import driveops
from driveops.compat._common.replacing import meanwhile
from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import uploaded

_CHANNELS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}  # the last map is optional


def predict_by_feat(
    original: Original, head: Any, preds_dicts: Any, batch_input_metas: Any, *_: Any, **__: Any
) -> Any:
    if head.test_cfg["nms_type"] != "circle":
        raise Declined('its `nms_type` is not "circle"')
    boxes, scores, labels, is_kept = _detect(original, head, preds_dicts)

    # Each sample's kept boxes move to its front, task by task, and one wait gives all their counts.
    order = is_kept.byte().argsort(dim=1, descending=True, stable=True)
    boxes = boxes.take_along_dim(order[..., None], dim=1)
    scores, labels = scores.gather(1, order), labels.gather(1, order)
    return [
        original.names["InstanceData"](
            bboxes_3d=batch_input_metas[sample]["box_type_3d"](
                boxes[sample, :count], head.bbox_coder.code_size
            ),
            scores_3d=scores[sample, :count],
            labels_3d=labels[sample, :count],
        )
        for sample, count in enumerate(is_kept.sum(dim=1).tolist())
    ]


def export_centers(
    original: Original, head: Any, preds_dicts: Any, batch_input_metas: Any, *_: Any, **__: Any
) -> Any:
    if head.test_cfg["nms_type"] == "rotate":
        original.require_compared(head.get_task_detections)
        original.require_compared(*(meta["box_type_3d"].bev for meta in batch_input_metas))
    elif head.test_cfg["nms_type"] != "circle":
        raise Declined('its `nms_type` is neither "circle" nor "rotate"')
    boxes, scores, labels, is_kept = _detect(original, head, preds_dicts)
    return [
        _kept_instances(original, batch_input_metas[sample]["box_type_3d"], *each)
        for sample, each in enumerate(zip(boxes, scores, labels, is_kept, strict=True))
    ]


def export_anchors(original: Original, head: Any, *arguments: Any, **keywords: Any) -> Any:
    """The library's own code decodes. Its NMS gives way to one whose results have a fixed size."""
    with meanwhile(sys.modules[original.names["__name__"]], "box3d_multiclass_nms", _suppress_by_class):
        found = original(head, *arguments, **keywords)
    boxes, labels = found.bboxes_3d, found.labels_3d
    return _kept_instances(original, type(boxes), boxes.tensor, found.scores_3d, labels, labels >= 0)


def _suppress_by_class(
    boxes: Tensor,
    corners: Tensor,
    scores: Tensor,
    threshold: float,
    max_count: int,
    settings: Any,
    directions: Tensor,
) -> tuple[Tensor, ...]:
    """The boxes, scores, labels and directions of `box3d_multiclass_nms`, and then rows whose label is -1."""
    if not (settings.use_rotate_nms and _is_count(max_count)):
        raise Declined("its NMS is not a rotated one, or its `max_num` is not a count")
    footprints, scores = _from_corners(corners[:, :2], corners[:, 2:4], corners[:, 4:]), scores[:, :-1].T
    kept = torch.stack(
        [
            driveops.nms_rotated(footprints, each, settings.nms_thr, max_count=max_count, padded=True)
            for each in scores
        ]
    )
    rows, places = kept.clamp(min=0), torch.arange(kept.numel(), device=kept.device)
    scores = scores.gather(1, rows).flatten()
    is_kept = (kept.flatten() >= 0) & (scores > threshold)
    # The library orders its boxes by class, unless it has too many. Then it takes the best.
    ranks = torch.where(is_kept.sum() > max_count, scores.float(), -places.float())
    chosen = ranks.where(is_kept, -math.inf).topk(max_count).indices
    rows, labels = rows.flatten()[chosen], (chosen // max(max_count, 1)).where(is_kept[chosen], -1)
    return boxes[rows], scores[chosen], labels, directions[rows]


def _kept_instances(
    original: Original, box_type: type, boxes: Tensor, scores: Tensor, labels: Tensor, is_kept: Tensor
) -> Any:
    """The library's containers ask for the number of their rows, so they do not get to see the kept ones."""
    rows = is_kept.nonzero()[:, 0]
    kept_boxes, instances = box_type(boxes, boxes.shape[1]), original.names["InstanceData"]()
    kept_boxes.tensor = kept_boxes.tensor[rows]
    for name, value in ("bboxes_3d", kept_boxes), ("scores_3d", scores[rows]), ("labels_3d", labels[rows]):
        instances.set_field(value, name)
    return instances


def _detect(original: Original, head: Any, preds_dicts: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Boxes `[B, M, 7 or 9]`, and `[B, M]` scores, labels and whether a row is a box that NMS has kept."""
    coder, tasks = head.bbox_coder, [levels[0] for levels in preds_dicts]
    original.require_compared(coder.decode)
    original.require_compared(coder._topk, coder._gather_feat, coder._transpose_and_gather_feat)
    original.require_kernels(tasks[0]["heatmap"])
    max_count = head.test_cfg["post_max_size"]
    if not (_is_count(max_count) and coder.post_center_range is not None):
        raise Declined("its `post_max_size` is not a count, or it has no `post_center_range`")

    boxes, scores, labels = _top_boxes(head, tasks)
    is_valid = _is_inside(boxes, coder.post_center_range)
    is_valid = is_valid & (scores > coder.score_threshold) if coder.score_threshold else is_valid
    suppress = _suppress_circles if head.test_cfg["nms_type"] == "circle" else _suppress_rotated
    kept, is_valid = suppress(head.test_cfg, boxes, scores, is_valid, min(int(max_count), coder.max_num))
    ranks = kept.clamp(min=0)
    boxes = boxes.take_along_dim(ranks[..., None], dim=2).flatten(1, 2)
    boxes = torch.cat([boxes[..., :2], boxes[..., 2:3] - boxes[..., 5:6] * 0.5, boxes[..., 3:]], dim=2)
    scores, labels, is_valid = (each.gather(2, ranks).flatten(1) for each in (scores, labels, is_valid))
    return boxes, scores, labels, is_valid & (kept >= 0).flatten(1)


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


def _radius_for(max_squared: float) -> float:
    """One whose square parts the float32 numbers just as `max_squared` does, however the root rounds."""
    if not 0 <= max_squared < 1e38:
        raise Declined("a `min_radius` is negative or not finite")
    below = np.float32(max_squared)
    if float(below) > max_squared:
        below = np.nextafter(below, np.float32(0))
    return math.sqrt((float(below) + float(np.nextafter(below, np.float32(math.inf)))) / 2)


def _top_boxes(head: Any, tasks: Sequence[dict[str, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
    """Each task's best, in order: boxes `[B, T, K, 7 or 9]`, scores and int32 labels `[B, T, K]`."""
    coder, first = head.bbox_coder, tasks[0]["reg"]
    names = [name for name in _CHANNELS if name != "vel" or any(name in maps for maps in tasks)]
    if len(tasks) != len(head.num_classes) or not all(
        maps.get(name) is not None
        and (maps[name].dtype, maps[name].shape[1]) == (first.dtype, _CHANNELS[name])
        for maps in tasks
        for name in names
    ):
        raise Declined("its tasks do not all have the usual maps")
    if torch.float64 in (first.dtype, *(maps["heatmap"].dtype for maps in tasks)):
        raise Declined("its maps are float64")

    def peaks(maps: dict[str, Tensor]) -> tuple[Tensor, ...]:
        scores, cells, classes, rows, columns = coder._topk(maps["heatmap"].sigmoid(), K=coder.max_num)
        channels = torch.cat([maps[name] for name in names], dim=1).flatten(2)
        return scores, classes, rows, columns, channels.take_along_dim(cells[:, None], dim=2).transpose(1, 2)

    scores, classes, rows, columns, values = (
        torch.stack(each, dim=1) for each in zip(*map(peaks, tasks), strict=True)
    )
    x, y = (
        (cell[..., None] + values[..., axis, None]) * coder.out_size_factor * coder.voxel_size[axis]
        + coder.pc_range[axis]
        for axis, cell in enumerate((columns, rows))
    )
    sizes = values[..., 3:6].exp() if head.norm_bbox else values[..., 3:6]
    angle = torch.atan2(values[..., 6:7], values[..., 7:8])
    boxes = torch.cat([x, y, values[..., 2:3], sizes, angle, values[..., 8:]], dim=-1)
    first_labels = uploaded([0, *accumulate(head.num_classes[:-1])], torch.int32, boxes.device)
    return boxes, scores, classes + first_labels[:, None]


def _is_inside(boxes: Tensor, extent: Any) -> Tensor:
    limits = torch.as_tensor(extent)  # `decode` turns the coder's list into a tensor
    limits = limits.to(boxes.device, non_blocking=limits.is_cpu)
    return ((boxes[..., :3] >= limits[:3]) & (boxes[..., :3] <= limits[3:])).all(dim=-1)


# Both give each task's kept rows, `[B, T, max_count]` with padding, and which of its boxes may be results.
# The boxes are in order already. Validity as the score puts the invalid ones last, where they suppress none.


def _suppress_circles(
    settings: Any, boxes: Tensor, scores: Tensor, is_valid: Tensor, max_count: int
) -> tuple[Tensor, Tensor]:
    batch_size, num_tasks, count = is_valid.shape
    radii = [_radius_for(settings["min_radius"][task]) for task in range(num_tasks)]
    kept = driveops.nms_circle(
        boxes.flatten(0, 1)[..., :2],
        is_valid.flatten(0, 1).float(),
        uploaded(radii, torch.float64, boxes.device),
        labels=torch.arange(num_tasks, device=boxes.device)[:, None].repeat(batch_size, 1).expand(-1, count),
        max_count=max_count,
        padded=True,
    )
    return kept.unflatten(0, (batch_size, num_tasks)), is_valid


def _suppress_rotated(
    settings: Any, boxes: Tensor, scores: Tensor, is_valid: Tensor, max_count: int
) -> tuple[Tensor, Tensor]:
    max_candidates, extent = settings["pre_max_size"], settings["post_center_limit_range"]
    if not (max_candidates is None or _is_count(max_candidates)) or len(extent) != 6:
        raise Declined("its `pre_max_size` is not a count, or it has no `post_center_limit_range`")
    if settings["score_threshold"] > 0:
        is_valid = is_valid & (scores >= settings["score_threshold"])
    if max_candidates is not None:
        is_valid = is_valid & (is_valid.cumsum(dim=2) <= max_candidates)
    centers, halves = boxes[..., :2].float(), boxes[..., 3:5].float() / 2
    footprints = _from_corners(centers - halves, centers + halves, boxes[..., 6:7])
    tasks = zip(footprints.flatten(0, 1), is_valid.flatten(0, 1).float(), strict=True)
    kept = [
        driveops.nms_rotated(*task, settings["nms_thr"], max_count=max_count, padded=True) for task in tasks
    ]
    return torch.stack(kept).unflatten(0, is_valid.shape[:2]), is_valid & _is_inside(boxes, extent)


def _from_corners(low: Tensor, high: Tensor, angles: Tensor) -> Tensor:
    """`[..., 5]`. The library's boxes reach its NMS by way of their corners, which rounds them."""
    return torch.cat([(low + high) / 2, high - low, angles], dim=-1)
