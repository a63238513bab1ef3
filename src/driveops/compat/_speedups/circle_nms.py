"""The predictions of mmdetection3d's CenterHead, with one circle NMS for all samples and tasks."""

import math
from collections.abc import Sequence
from itertools import accumulate
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

import driveops
from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import uploaded

_CHANNELS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}  # the last map is optional


def predict_by_feat(
    original: Original, head: Any, preds_dicts: Any, batch_input_metas: Any, *_: Any, **__: Any
) -> Any:
    if head.test_cfg["nms_type"] != "circle":
        raise Declined('its `nms_type` is not "circle"')
    coder, tasks = head.bbox_coder, [levels[0] for levels in preds_dicts]
    original.require_compared(coder.decode)
    original.require_compared(coder._topk, coder._gather_feat, coder._transpose_and_gather_feat)
    original.require_kernels(tasks[0]["heatmap"])
    max_count, radii = head.test_cfg["post_max_size"], head.test_cfg["min_radius"]
    if not (isinstance(max_count, Integral) and int(max_count) >= 0 and coder.post_center_range is not None):
        raise Declined("its `post_max_size` is not a count, or it has no `post_center_range`")
    radii = [_radius_for(radii[task]) for task in range(len(tasks))]

    boxes, scores, labels = _top_boxes(head, tasks)
    is_valid = _passes_the_filters(coder, boxes, scores)
    chosen, is_kept = _suppress(boxes, is_valid, radii, min(int(max_count), coder.max_num))

    # Each sample's kept boxes move to its front, task by task, and one wait gives all their counts.
    chosen = chosen.gather(1, is_kept.byte().argsort(dim=1, descending=True, stable=True))
    boxes = boxes.flatten(1, 2).take_along_dim(chosen[..., None], dim=1)
    scores, labels = (each.flatten(1).gather(1, chosen) for each in (scores, labels))
    boxes[..., 2] -= boxes[..., 5] * 0.5
    return [
        original.names["InstanceData"](
            bboxes_3d=batch_input_metas[sample]["box_type_3d"](boxes[sample, :count], coder.code_size),
            scores_3d=scores[sample, :count],
            labels_3d=labels[sample, :count],
        )
        for sample, count in enumerate(is_kept.sum(dim=1).tolist())
    ]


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


def _passes_the_filters(coder: Any, boxes: Tensor, scores: Tensor) -> Tensor:
    limits = torch.as_tensor(coder.post_center_range)  # `decode` turns the list into a tensor
    limits = limits.to(boxes.device, non_blocking=limits.is_cpu)
    is_inside = ((boxes[..., :3] >= limits[:3]) & (boxes[..., :3] <= limits[3:])).all(dim=-1)
    return is_inside & (scores > coder.score_threshold) if coder.score_threshold else is_inside


def _suppress(boxes: Tensor, is_valid: Tensor, radii: list[float], max_count: int) -> tuple[Tensor, Tensor]:
    """Indices among a sample's T * K boxes, and whether each is a kept box. Both are `[B, T * max_count]`."""
    batch_size, num_tasks, count = is_valid.shape
    task = torch.arange(num_tasks, device=boxes.device)[:, None]
    # The boxes are in order already. These scores put the invalid ones last, where they suppress no others.
    kept = driveops.nms_circle(
        boxes.flatten(0, 1)[..., :2],
        is_valid.flatten(0, 1).float(),
        uploaded(radii, torch.float64, boxes.device),
        labels=task.repeat(batch_size, 1).expand(-1, count),
        max_count=max_count,
        padded=True,
    ).unflatten(0, (batch_size, num_tasks))
    ranks = kept.clamp(min=0)
    return (ranks + task * count).flatten(1), ((kept >= 0) & is_valid.gather(2, ranks)).flatten(1)
