"""The targets and losses of mmdetection3d's `CenterHead`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import padded_boxes, uploaded
from driveops.compat._speedups.tasks import by_task, heatmaps_by_task, require_center_settings

_Targets = tuple[list[Tensor], list[Tensor], list[Tensor], list[Tensor]]


def get_targets(original: Original, head: Any, *arguments: Any, **keywords: Any) -> _Targets:
    """Version 1.1 changed the arguments."""
    original.require_compared(head.get_targets_single)  # first, since a fork's may take other ground truth
    adapter: Callable[..., _Targets] = (
        _from_instances if original.function.__code__.co_argcount == 2 else _from_lists
    )
    return adapter(original, head, *arguments, **keywords)


def _from_instances(original: Original, head: Any, batch_gt_instances_3d: Sequence[Any]) -> _Targets:
    boxes = [each.bboxes_3d for each in batch_gt_instances_3d]
    return _targets(original, head, boxes, [each.labels_3d for each in batch_gt_instances_3d], columns=9)


def _from_lists(
    original: Original, head: Any, gt_bboxes_3d: Sequence[Any], gt_labels_3d: Sequence[Tensor]
) -> _Targets:
    has_velocity = getattr(head, "with_velocity", True)
    return _targets(original, head, gt_bboxes_3d, gt_labels_3d, columns=9 if has_velocity else 7)


def _targets(
    original: Original, head: Any, each_boxes: Sequence[Any], each_labels: Sequence[Tensor], columns: int
) -> _Targets:
    config, tasks = head.train_cfg, [len(names) for names in head.class_names]
    kinds = {type(each) for each in each_boxes}
    original.require_kernels(*each_labels)
    original.require_compared(
        *(kind.gravity_center for kind in kinds),
        *(kind.bottom_center for kind in kinds),
    )
    require_center_settings(tasks, config["gaussian_overlap"], config["min_radius"])
    if len(tasks) != len(head.task_heads) or any(len({*names}) < len(names) for names in head.class_names):
        raise Declined("its tasks do not name each class once")
    if not each_boxes or any(each.tensor.dtype != torch.float32 for each in each_boxes):
        raise Declined("it has no float32 boxes")
    if any(each.tensor.requires_grad for each in each_boxes):
        raise Declined("its boxes need a gradient")
    if any(len(each.tensor) and each.tensor.shape[1] != columns for each in each_boxes):
        raise Declined(f"its boxes do not have {columns} columns")

    # A sample without boxes may have any number of columns, and labels of any dtype.
    boxes, labels = padded_boxes(
        [each.tensor.reshape(-1, columns) for each in each_boxes], [each.long() for each in each_labels]
    )
    labels, order = labels.sort(dim=1, stable=True)  # a task's slots go class by class
    boxes = boxes.to(labels.device, non_blocking=labels.is_cuda).gather(1, order[..., None].expand_as(boxes))
    boxes[..., 2].add_(boxes[..., 5], alpha=0.5)
    stride = config["out_size_factor"]
    targets = driveops.center_targets(
        boxes,
        labels,
        tasks,
        [int(config["grid_size"][axis] // stride) for axis in (1, 0)],
        [float(each) for each in config["voxel_size"][:2]],
        [float(each) for each in config["point_cloud_range"][:2]],
        stride=stride,
        max_boxes=config["max_objs"] * config["dense_reg"],
        min_overlap=config["gaussian_overlap"],
        min_radius=config["min_radius"],
        log_sizes=bool(head.norm_bbox),
        truncate=True,
    )
    return (
        heatmaps_by_task(targets.heatmaps, tasks),
        by_task(targets.regression),
        by_task(targets.indices),
        by_task(targets.mask.view(torch.uint8)),
    )


def loss_by_feat(
    original: Original,
    head: Any,
    preds_dicts: Sequence[Any],
    batch_gt_instances_3d: Sequence[Any],
    *args: Any,
    **kwargs: Any,
) -> dict[str, Tensor]:
    """The library waits three times a task: to count the peaks, to upload weights, and inside `L1Loss`."""
    criteria = (getattr(each, "forward", each) for each in (head.loss_cls, head.loss_bbox))
    original.require_compared(head._gather_feat, *criteria)
    if head.loss_bbox._forward_hooks or head.loss_bbox._forward_pre_hooks:
        raise Declined("its regression loss has a hook, which would see other arguments")
    code_weights = head.train_cfg.get("code_weights")
    if head.loss_bbox.reduction != "mean" or code_weights is None or max(code_weights) <= 0:
        raise Declined("its regression loss is not a mean with positive `code_weights`")

    targets = head.get_targets(batch_gt_instances_3d)
    code_weights = uploaded(code_weights, torch.float32, targets[3][0].device)
    losses = {}
    for task, (predicted, *_) in enumerate(preds_dicts):
        heatmaps, regression, indices, mask = (each[task] for each in targets)
        scores = predicted["heatmap"] = original.names["clip_sigmoid"](predicted["heatmap"])
        num_peaks = (heatmaps == 1).sum().clamp(min=1)
        losses[f"task{task}.loss_heatmap"] = head.loss_cls(scores, heatmaps, avg_factor=num_peaks)

        parts = [predicted[name] for name in ("reg", "height", "dim", "rot", "vel")]
        maps = predicted["anno_box"] = torch.cat(parts, dim=1)
        at_centers = maps.flatten(2).gather(2, indices[:, None].expand(-1, maps.shape[1], -1)).mT
        weights = (mask[..., None] * code_weights).masked_fill(regression.isnan(), 0)
        # Given weights, `L1Loss` asks the host whether any is positive.
        errors = head.loss_bbox(at_centers, regression, reduction_override="none")
        count = mask.sum() + (1e-4 + torch.finfo(torch.float32).eps)
        losses[f"task{task}.loss_bbox"] = (errors * weights).sum() / count
    return losses
