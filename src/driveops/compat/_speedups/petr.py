"""PETR's Hungarian assigner. It has the name of DETR3D's, and so needs a table of fingerprints of its own."""

from typing import Any

from torch import Tensor

from driveops.compat._speedup import Original
from driveops.compat._speedups.hungarian import assign_result, box_cost, require_usual


def assign(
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
    cost = assigner.cls_cost(cls_pred, gt_labels) + box_cost(original, assigner, bbox_pred, gt_bboxes)
    return assign_result(original, cost.detach().nan_to_num(100, 100, -100), gt_labels)
