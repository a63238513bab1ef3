"""TransFusion's targets, in mmdetection3d's BEVFusion and in OpenPCDet.

Each sample's costs are still those of the library's functions. L1 distances tie in exact arithmetic, so the
last bit of a cost can decide a match.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

import driveops
from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import padded_boxes, uploaded
from driveops.compat._speedups.hungarian import require_matchable
from driveops.compat._speedups.tasks import require_center_settings


class _Matched(NamedTuple):
    """For B samples of P proposals."""

    labels: Tensor  # [B, P], the number of classes for the background
    is_positive: Tensor  # [B, P]
    targets: Tensor  # [B, P, code size], 0 for the background
    weights: Tensor  # likewise, and 1 for a match
    ious: Tensor  # [B, P]
    num_positive: np.int64
    mean_iou: np.float64  # over each sample's matches, and then over the samples


def mmdet3d_targets(
    original: Original, head: Any, batch_gt_instances_3d: Sequence[Any], preds_dict: Sequence[Any]
) -> tuple[Any, ...]:
    config, assigner, predicted = head.train_cfg, head.bbox_assigner, preds_dict[0]
    if config.assigner.type != "HungarianAssigner3D" or head.num_decoder_layers != 1:
        raise Declined("it is not one decoder layer with a `HungarianAssigner3D`")
    if predicted["center"].shape[::2] != (len(batch_gt_instances_3d), head.num_proposals):
        raise Declined("its predictions do not have the batch's and the proposals' sizes")
    original.require_kernels(predicted["center"])
    original.require_compared(
        head.get_targets_single,
        head.bbox_coder.encode,
        head.bbox_coder.decode,
        assigner.assign,
        head.bbox_sampler.sample,
        original.names["AssignResult"].__init__,
        import_module("mmdet.models.task_modules").SamplingResult.__init__,
        *{type(each.bboxes_3d).gravity_center for each in batch_gt_instances_3d},
        *{type(each.bboxes_3d).bottom_center for each in batch_gt_instances_3d},
    )
    require_center_settings([head.num_classes], config["gaussian_overlap"], config["min_radius"])
    require_matchable(head.num_proposals, max(len(each.labels_3d) for each in batch_gt_instances_3d))
    device, instances = predicted["center"].device, original.names["InstanceData"]
    each_boxes = [each.bboxes_3d.tensor.to(device) for each in batch_gt_instances_3d]
    each_labels = [each.labels_3d.to(device) for each in batch_gt_instances_3d]
    scores, *parts = _copies(predicted)
    costs, ious = [], []
    for index, found in enumerate(head.bbox_coder.decode(scores, *parts)):
        proposals, boxes, labels = found["bboxes"], each_boxes[index], each_labels[index]
        cost = iou = boxes.new_zeros(len(proposals), 0)
        if len(boxes):
            class_cost = assigner.cls_cost(instances(scores=scores[index].T), instances(labels=labels))
            distance_cost = assigner.reg_cost(proposals, boxes, config)
            iou = assigner.iou_calculator(proposals, boxes)
            cost = class_cost + distance_cost + assigner.iou_cost(iou)
        costs.append(cost)
        ious.append(iou)
    boxes, labels = padded_boxes(each_boxes, each_labels)
    counts = uploaded([len(each) for each in each_boxes], torch.int64, device)

    stride = config["out_size_factor"]
    cells, radii = _peaks(
        boxes,
        config["voxel_size"],
        config["point_cloud_range"],
        stride,
        config["gaussian_overlap"],
        config["min_radius"],
    )
    size = [int(config["grid_size"][axis] // stride) for axis in (1, 0)]
    heatmaps = _heatmaps(cells.flip(-1), radii, labels, head.num_classes, size)  # x counts the rows

    encoded = head.bbox_coder.encode(boxes.flatten(0, 1)) if boxes.shape[1] else None
    matched = _match(costs, ious, counts, labels, encoded, head.bbox_coder.code_size, head.num_classes)
    weight = int(config.pos_weight) if config.pos_weight > 0 else 1  # its weights are integers
    return (
        matched.labels,
        torch.where(matched.is_positive, weight, 1),
        matched.targets,
        matched.weights,
        matched.ious,
        matched.num_positive,
        matched.mean_iou,
        heatmaps,
    )


def openpcdet_targets(
    original: Original,
    head: Any,
    gt_bboxes_3d: Tensor,
    gt_labels_3d: Tensor,
    pred_dicts: Mapping[str, Tensor],
) -> tuple[Any, ...]:
    assigner, config = head.bbox_assigner, head.model_cfg.TARGET_ASSIGNER_CONFIG
    if not isinstance(gt_bboxes_3d, Tensor) or gt_bboxes_3d.dtype != torch.float32:
        raise Declined("its boxes are not one float32 tensor")
    if len(gt_bboxes_3d) != len(pred_dicts["center"]):
        raise Declined("its predictions do not have the batch's size")
    original.require_kernels(gt_bboxes_3d, pred_dicts["center"])
    original.require_compared(head.get_targets_single, head.encode_bbox, head.decode_bbox, assigner.assign)
    # These get the padding too, so a box's costs must not depend on the other boxes.
    original.require_compared(assigner.focal_loss_cost, assigner.bevbox_cost, assigner.iou3d_cost)
    require_center_settings([head.num_classes], config.GAUSSIAN_OVERLAP, config.MIN_RADIUS)
    require_matchable(pred_dicts["center"].shape[-1], gt_bboxes_3d.shape[1])
    # Boxes without an area are padding, wherever they stand.
    has_area = (gt_bboxes_3d[..., 3:5] > 0).all(dim=-1)
    order = has_area.argsort(dim=1, descending=True, stable=True)
    boxes = gt_bboxes_3d.take_along_dim(order[..., None], dim=1)
    labels = gt_labels_3d.where(has_area, 0).gather(1, order)

    scores, *parts = _copies(pred_dicts)
    costs, ious = [], []
    for index, found in enumerate(head.decode_bbox(scores, *parts)):
        proposals = found["pred_boxes"]
        class_cost = assigner.focal_loss_cost(scores[index].T, labels[index])
        distance_cost = assigner.bevbox_cost(proposals, boxes[index], head.point_cloud_range)
        iou_cost, iou = assigner.iou3d_cost(proposals, boxes[index])
        costs.append(class_cost + distance_cost + iou_cost)
        ious.append(iou)

    stride = head.feature_map_stride
    cells, radii = _peaks(
        boxes, head.voxel_size, head.point_cloud_range, stride, config.GAUSSIAN_OVERLAP, config.MIN_RADIUS
    )
    size = [int(head.grid_size[axis] // stride) for axis in (1, 0)]
    heatmaps = _heatmaps(cells, radii, labels, head.num_classes, size)

    encoded = head.encode_bbox(boxes.flatten(0, 1)) if boxes.shape[1] else None
    matched = _match(costs, ious, has_area.sum(dim=1), labels, encoded, head.code_size, head.num_classes)
    return (
        matched.labels,
        torch.ones_like(matched.labels),
        matched.targets,
        matched.weights,
        matched.num_positive,
        matched.mean_iou,
        heatmaps,
    )


def _copies(predicted: Mapping[str, Tensor]) -> list[Any]:
    """The decoder's arguments, which it changes in place."""
    names = "heatmap", "rot", "dim", "center", "height", "vel"
    contiguous = torch.contiguous_format
    return [
        predicted[name].detach().clone(memory_format=contiguous) if name in predicted else None
        for name in names
    ]


def _peaks(
    boxes: Tensor, voxel_size: Any, point_range: Any, stride: float, min_overlap: float, min_radius: int
) -> tuple[Tensor, Tensor]:
    """Cells `[B, M, 2]` and radii `[B, M]`, also of boxes off the map, whose windows may reach into it."""
    placed = driveops.center_targets(
        boxes,
        boxes.new_zeros(boxes.shape[:2], dtype=torch.int64),
        1,
        0,
        [float(each) for each in voxel_size[:2]],
        [float(each) for each in point_range[:2]],
        stride=stride,
        min_overlap=min_overlap,
        min_radius=min_radius,
        truncate=True,
    )
    return placed.cells[:, 0], placed.radii[:, 0]


def _heatmaps(cells: Tensor, radii: Tensor, labels: Tensor, num_classes: int, size: list[int]) -> Tensor:
    """The libraries index by the label, so -1 is the last class. Padding has no radius."""
    return driveops.draw_heatmaps(cells, radii, labels % num_classes, num_classes, size)


def _match(
    costs: list[Tensor],
    ious: list[Tensor],
    counts: Tensor,
    labels: Tensor,
    encoded: Tensor | None,
    code_size: int,
    num_classes: int,
) -> _Matched:
    """`costs` and `ious` are `[P, boxes]` each, `labels` `[B, M]` and `encoded` `[B * M, code_size]`."""
    cost, iou = (
        pad_sequence([each.T for each in matrices], batch_first=True).mT for matrices in (costs, ious)
    )
    matches = driveops.linear_assignment(cost, counts)
    is_positive = matches >= 0
    columns = matches.where(is_positive, labels.shape[1])  # the background is one more box
    if encoded is None:
        encoded = counts.new_zeros(0, code_size, dtype=torch.float32)
    encoded = pad(encoded.view(*labels.shape, code_size), (0, 0, 0, 1))
    targets = encoded.take_along_dim(columns[..., None], dim=1)
    iou = pad(iou, (0, 1)).gather(2, columns[..., None])[..., 0].clamp(0, 1)
    labels = pad(labels.long(), (0, 1), value=num_classes).gather(1, columns)
    weights = is_positive[..., None].expand_as(targets).to(targets.dtype)

    # The callers want two numbers on the host. That one wait also brings the GPU's refusal of a matrix.
    totals, numbers, lowest = np.array(
        torch.stack([iou.sum(1), is_positive.sum(1), matches.amin(1)]).tolist()
    )
    if lowest.min() < -1:
        raise ValueError("TransFusionHead: the costs of a matching hold NaN or allow no assignment")
    mean_iou = (totals / numbers.clip(min=1)).mean()
    return _Matched(labels, is_positive, targets, weights, iou, np.int64(numbers.sum()), mean_iou)
