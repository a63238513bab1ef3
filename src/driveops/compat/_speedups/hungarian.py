"""The Hungarian assigners of mmdet and DETR3D. Their own costs are matched where they lie."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import driveops
from driveops.compat._speedup import Declined, Original

_MAX_SHORT_SIDE, _MAX_LONG_SIDE = 4096, 32768  # of `linear_assignment`


def require_matchable(num_queries: int, num_boxes: int) -> None:
    if min(num_queries, num_boxes) > _MAX_SHORT_SIDE or max(num_queries, num_boxes) > _MAX_LONG_SIDE:
        raise Declined(f"a cost matrix is larger than {_MAX_SHORT_SIDE} by {_MAX_LONG_SIDE}")


def matched_boxes(cost: Tensor, counts: Tensor | None = None) -> Tensor:
    """`[B, queries]`: each query's box, counted from 1, or 0 for the background.

    Like SciPy it raises `ValueError`, which a program may catch to skip a batch. That takes one wait, whereas
    an assertion on the GPU would end the run.
    """
    boxes = driveops.linear_assignment(cost, counts) + 1
    if (boxes < 0).any():
        raise ValueError("a matching's costs hold NaN or -inf, or allow no assignment")
    return boxes


def mmdet_assign(
    original: Original,
    assigner: Any,
    pred_instances: Any,
    gt_instances: Any,
    img_meta: Any = None,
    **kwargs: Any,
) -> Any:
    if not len(pred_instances) or not len(gt_instances):
        return original(assigner, pred_instances, gt_instances, img_meta, **kwargs)
    require_usual(original, len(pred_instances), len(gt_instances), gt_instances.labels)
    costs = [
        cost(pred_instances=pred_instances, gt_instances=gt_instances, img_meta=img_meta)
        for cost in assigner.match_costs
    ]
    return assign_result(original, torch.stack(costs).sum(dim=0), gt_instances.labels)


def detr3d_assign(
    original: Original,
    assigner: Any,
    bbox_pred: Tensor,
    cls_pred: Tensor,
    gt_bboxes: Tensor,
    gt_labels: Tensor,
    gt_bboxes_ignore: Any = None,
    eps: float = 1e-7,
) -> Any:
    if gt_bboxes_ignore is not None or not len(bbox_pred) or not len(gt_bboxes):
        return original(assigner, bbox_pred, cls_pred, gt_bboxes, gt_labels, gt_bboxes_ignore, eps)
    require_usual(original, len(bbox_pred), len(gt_bboxes), gt_labels)
    instances = original.names["InstanceData"]
    class_cost = assigner.cls_cost(instances(scores=cls_pred), instances(labels=gt_labels))
    return assign_result(original, class_cost + box_cost(original, assigner, bbox_pred, gt_bboxes), gt_labels)


def require_usual(original: Original, num_queries: int, num_boxes: int, labels: Any) -> None:
    if not isinstance(labels, Tensor) or labels.shape != (num_boxes,) or labels.dtype != torch.int64:
        raise Declined("its labels are not one int64 for each box")
    original.require_kernels(labels)
    require_matchable(num_queries, num_boxes)


def box_cost(original: Original, assigner: Any, predicted: Tensor, boxes: Tensor) -> Any:
    """Velocities, from column 8 on, do not count."""
    encoded = original.names["normalize_bbox"](boxes, assigner.pc_range)
    return assigner.reg_cost(predicted[:, :8], encoded[:, :8])


def assign_result(original: Original, cost: Tensor, labels: Tensor) -> Any:
    dtype = cost.dtype if cost.is_floating_point() else torch.float64
    boxes = matched_boxes(cost.detach().to(labels.device, dtype)[None])[0]
    return original.names["AssignResult"](len(labels), boxes, None, pad(labels, (1, 0), value=-1)[boxes])
