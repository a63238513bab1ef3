"""mmdetection3d's anchor heads: their targets, and the anchors that they make anew at each step."""

import math
from functools import lru_cache
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

import driveops
from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import padded_boxes

_MAX_ASSIGNERS = 64

# For each generator, the settings and the anchors of its last call.
_LAST_ANCHORS: WeakKeyDictionary[Any, tuple[str, list[Any]]] = WeakKeyDictionary()


def get_anchors(
    original: Original, head: Any, featmap_sizes: Any, input_metas: list[Any], device: Any = "cuda"
) -> list[Any]:
    generator = head.prior_generator
    steps = "grid_anchors", "single_level_grid_anchors", "multi_cls_grid_anchors", "anchors_single_range"
    original.require_compared(*(getattr(generator, step) for step in steps if hasattr(generator, step)))
    original.require_compared(getattr(type(generator), "num_levels", None))
    settings = [featmap_sizes, *vars(generator).items()]
    if not all(isinstance(each, int | float | str | None) for each in _leaves(settings)):
        raise Declined("the anchor generator has settings that are not plain numbers")
    key = repr([settings, torch.empty(0, device=device).device, torch.get_default_dtype()])
    last_key, levels = _LAST_ANCHORS.get(generator, ("", []))
    if key != last_key:
        levels = generator.grid_anchors(featmap_sizes, device=device)
        _LAST_ANCHORS[generator] = key, levels
    return [_copied(levels)] * len(input_metas)  # the caller may edit them


def anchor_target_3d(
    original: Original,
    head: Any,
    anchor_list: list[Any],
    batch_gt_instances_3d: list[Any],
    batch_input_metas: list[Any],
    batch_gt_instances_ignore: list[Any] | None = None,
    label_channels: int = 1,
    num_classes: int = 1,
    sampling: bool = True,
) -> tuple[Any, ...]:
    if not 0 < len(anchor_list) == len(batch_gt_instances_3d) == len(batch_input_metas):
        raise Declined("its lists are empty or differ in length")
    # First, since a fork's steps may do without an assigner or a sampler.
    original.require_compared(head.anchor_target_3d_single, head.anchor_target_single_assigner)
    has_several = isinstance(head.bbox_assigner, list)
    assigners = head.bbox_assigner if has_several else [head.bbox_assigner]
    _require_known_steps(original, head, assigners)
    thresholds = _thresholds(assigners, any(each is not None for each in batch_gt_instances_ignore or ()))
    joined, anchors, anchor_classes, level_sizes = _shared_anchors(head, anchor_list)
    original.require_kernels(anchors)
    given, boxes, box_labels = _ground_truth(original, batch_gt_instances_3d, anchors)

    by_class = has_several and head.assign_per_class
    matches = driveops.assign_anchors(
        anchors[:, :7], boxes[..., :7], anchor_classes, box_labels if by_class else None, **thresholds
    )
    positive, background = matches >= 0, matches == -1
    # The one wait: the callers take the totals as Python's integers.
    counts = [positive.sum(1, dtype=torch.int32), background.sum(1, dtype=torch.int32)]
    num_pos, num_neg, finite = torch.stack([*counts, boxes[..., :7].isfinite().flatten(1).all(1)]).tolist()
    if not all(finite):
        raise Declined("a box is not finite")

    rows = positive.flatten().nonzero_static(size=sum(num_pos))[:, 0]
    bbox_targets = driveops.anchor_residuals(anchors, boxes, matches, from_bottom=True)
    directions = original.names["get_direction_target"](
        anchors[rows % len(anchors)],
        bbox_targets.flatten(0, 1)[rows],
        head.dir_offset,
        head.dir_limit_offset,
        one_hot=False,
    )
    labels, label_weights = torch.full_like(matches, num_classes), background.float()
    bbox_weights, dir_targets = torch.zeros_like(bbox_targets), torch.zeros_like(matches)
    labels.view(-1)[rows] = box_labels[rows // len(anchors), matches.view(-1)[rows]]
    label_weights.view(-1).index_fill_(
        0, rows, head.train_cfg.pos_weight if head.train_cfg.pos_weight > 0 else 1
    )
    bbox_weights.flatten(0, 1).index_fill_(0, rows, 1)
    dir_targets.view(-1)[rows] = directions

    # The library leaves these behind, and the second stages of Part-A2 and PV-RCNN read its bare tensors.
    anchor_list[:] = [joined] * len(anchor_list)
    for instances, tensor in zip(batch_gt_instances_3d, given, strict=True):
        if len(tensor) and not by_class:
            instances.bboxes_3d = tensor
    targets = labels, label_weights, bbox_targets, bbox_weights, dir_targets, positive.float()
    totals = (sum(max(count, 1) for count in each) for each in (num_pos, num_neg))
    # Slices, since autograd refuses to record a write into the result of a `split`.
    spans = list(pairwise(accumulate(level_sizes, initial=0)))
    return *([target[:, start:end] for start, end in spans] for target in targets), *totals


def _leaves(nested: Any) -> list[Any]:
    return (
        [leaf for each in nested for leaf in _leaves(each)] if isinstance(nested, list | tuple) else [nested]
    )


def _copied(nested: Any) -> Any:
    return [_copied(each) for each in nested] if isinstance(nested, list) else nested.clone()


def _require_known_steps(original: Original, head: Any, assigners: list[Any]) -> None:
    samplers = import_module("mmdet3d.models.task_modules.samplers")
    results = import_module("mmdet.models.task_modules").AssignResult, samplers.SamplingResult
    box_type = import_module("mmdet3d.structures").LiDARInstance3DBoxes
    if not isinstance(head.bbox_sampler, samplers.PseudoSampler):
        raise Declined(f"it samples anchors with a {type(head.bbox_sampler).__name__}")
    for assigner in assigners:
        if getattr(getattr(assigner, "iou_calculator", None), "coordinate", None) != "lidar":
            raise Declined("an assigner does not compare boxes in LiDAR coordinates")
    steps = [(each, name) for each in assigners for name in ("assign", "assign_wrt_overlaps")]
    original.require_compared(
        head.bbox_sampler.sample,
        head.bbox_coder.encode,
        *(getattr(each, name, None) for each, name in steps),
        *(type(each.iou_calculator).__call__ for each in assigners),
        *(each.__init__ for each in results),
        getattr(samplers.SamplingResult, "pos_bboxes", None),
        *(getattr(box_type, name, None) for name in ("__init__", "__getitem__", "bev", "nearest_bev")),
    )


def _thresholds(assigners: list[Any], has_ignored_boxes: bool) -> dict[str, Any]:
    if not 0 < len(assigners) <= _MAX_ASSIGNERS:
        raise Declined(f"it has {len(assigners)} assigners")
    for each in assigners:
        if has_ignored_boxes and each.ignore_iof_thr > 0:
            raise Declined("an assigner has `ignore_iof_thr`, and there are boxes to ignore")
        if not isinstance(each.neg_iou_thr, float) or not (each.neg_iou_thr > 0 and each.pos_iou_thr > 0):
            raise Declined("`pos_iou_thr` or `neg_iou_thr` is not a float above 0")
        # At 0, a box that overlaps no anchor takes all of them.
        if each.match_low_quality and not (each.min_pos_iou > 0 and each.gt_max_assign_all):
            raise Declined("an assigner's `min_pos_iou` is 0, or its `gt_max_assign_all` is false")
    return {
        "positive_iou": [each.pos_iou_thr for each in assigners],
        "negative_iou": [each.neg_iou_thr for each in assigners],
        "min_iou": [each.min_pos_iou if each.match_low_quality else math.inf for each in assigners],
        "steal": True,
    }


def _shared_anchors(head: Any, anchor_list: list[Any]) -> tuple[Any, Tensor, Tensor | None, list[int]]:
    """The levels as the library joins them and as `[A, D]`, each anchor's assigner, and each level's size."""
    levels = anchor_list[0]
    if len({tuple(map(id, _leaves(each))) for each in anchor_list}) > 1:
        raise Declined("each sample has its own anchors")
    has_map_per_class = isinstance(levels[0], list)  # as in SSN
    parts = levels[0] if has_map_per_class else levels
    width = head.box_code_size
    if width < 7 or any(
        part.dtype != torch.float32 or part.shape[-1] != width or part.requires_grad or not part.numel()
        for part in parts
    ):
        raise Declined("its anchors are not constant float32 rows of the code's size")
    whole = parts[0] if len(parts) == 1 else torch.cat(parts)
    anchors, sizes = whole.reshape(-1, width), [part.numel() // width for part in parts]
    count = len(head.bbox_assigner) if isinstance(head.bbox_assigner, list) else None
    if has_map_per_class and len(levels) == 1 and count == len(parts) and whole.ndim == 2:
        return parts, anchors, _classes(tuple(sizes), 1, anchors.device), [len(anchors)]
    if not has_map_per_class and count is None:
        return whole, anchors, None, sizes
    if not has_map_per_class and whole.ndim == 6 and count == whole.shape[3]:  # z, y, x, size, angle, column
        runs = (whole.shape[4],) * whole.shape[3]
        return whole, anchors, _classes(runs, math.prod(whole.shape[:3]), anchors.device), sizes
    raise Declined("its anchors are not laid out by assigner")


@lru_cache(maxsize=4)
def _classes(runs: tuple[int, ...], repeats: int, device: torch.device) -> Tensor:
    """0, 1, ... in runs of these lengths, and that again and again."""
    once = [torch.full((run,), index, dtype=torch.int32, device=device) for index, run in enumerate(runs)]
    return torch.cat(once).repeat(repeats)


def _ground_truth(
    original: Original, batch: list[Any], anchors: Tensor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Each sample's boxes as a tensor, and the padded boxes and labels."""
    given, labels = [], []
    for instances in batch:
        boxes, numbers = instances.bboxes_3d, instances.labels_3d
        if not isinstance(boxes, Tensor):
            original.require_compared(type(boxes).__init__, type(boxes).__getitem__)
            boxes = boxes.tensor.to(anchors.device)
        if not isinstance(numbers, Tensor):
            raise Declined("its labels are not a tensor")
        if len(boxes) == 0:  # in any width and dtype
            boxes, numbers = anchors[:0], numbers.to(anchors.device, torch.int64)
        found = boxes.dtype, boxes.shape[1:], boxes.device, numbers.dtype, numbers.shape, numbers.device
        if found != (
            torch.float32,
            anchors.shape[1:],
            anchors.device,
            torch.int64,
            boxes.shape[:1],
            anchors.device,
        ):
            raise Declined("its boxes are not like its anchors, or its labels are not int64 on their device")
        if boxes.requires_grad:
            raise Declined("its boxes need a gradient")
        given.append(boxes)
        labels.append(numbers)
    return given, *padded_boxes(given, labels)
