"""Patches of the Python around non-maximum suppression."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, indices, integer, real, require_shape, widened
from driveops.compat._common.replacing import Function, wrap
from driveops.compat._mmcv.boxes import as_scores, centred_boxes, leading_columns
from driveops.interop import needs_float64


@needs_float64
def _by_falling_score(scores: Tensor) -> Tensor:
    """The order of a native NMS: ties by rising index, and NaN last."""
    return scores.detach().double().neg().argsort(dim=0, stable=True)


@needs_float64
def _upright(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    max_count: int | None,
    iou_threshold: Number,
    offset: Number = 0,
    score_threshold: Number = 0,
) -> Tensor:
    def suppress(rows: Tensor | slice) -> Tensor:
        return driveops.nms_cxcywh(
            centred_boxes("batched_nms", boxes[rows], offset),
            as_scores(scores[rows]),
            real(iou_threshold),
            labels=None if labels is None else labels[rows],
            max_count=max_count,
        )

    if score_threshold > 0:
        rows = (scores > score_threshold).nonzero()[:, 0]
        return rows[suppress(rows)]
    return suppress(slice(None))


@needs_float64
def _rotated(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    max_count: int | None,
    iou_threshold: Number,
    clockwise: bool = True,
) -> Tensor:
    boxes = leading_columns(boxes, 5)
    if not clockwise:
        boxes = torch.cat([boxes[:, :4], -boxes[:, 4:]], dim=1)
    return driveops.nms_rotated(
        boxes, as_scores(scores), real(iou_threshold), labels=labels, max_count=max_count
    )


def _class_by_class(
    suppress: Function, boxes: Tensor, scores: Tensor, labels: Tensor | None, options: Mapping[str, Any]
) -> tuple[Tensor, Tensor]:
    """The kept rows and their scores, for an NMS that is not ours and may lower scores, such as soft NMS."""
    rows = torch.arange(len(boxes), device=boxes.device)
    if len(boxes) == 0:
        return rows, scores
    classes = [rows] if labels is None else [rows[labels == label] for label in labels.unique()]
    results = [suppress(boxes[members], scores[members], **options) for members in classes]
    kept, places = torch.cat(
        [members[kept] for members, (_, kept) in zip(classes, results, strict=True)]
    ).sort()
    new_scores = torch.cat([detections[:, -1] for detections, _ in results])[places]
    order = _by_falling_score(new_scores)
    return kept[order], new_scores[order]


def _as_labels(idxs: Tensor, boxes: Tensor) -> Tensor:
    idxs = idxs.expand(boxes.shape[0]) if idxs.shape == (1,) else idxs  # as mmcv's shifts broadcast
    require_shape("batched_nms", "idxs", idxs, boxes.shape[0])
    idxs = idxs.to(boxes.device)
    return idxs.unique(return_inverse=True)[1] if idxs.is_floating_point() else indices(idxs)


def _of_five_columns(
    nms_rotated: Function, dets: Tensor, scores: Tensor, *arguments: Any, **keywords: Any
) -> Any:
    """mmcv takes the last column for the angle when it mirrors boxes, and the fifth when it compares them."""
    if dets.ndim == 2 and dets.shape[0] == 0:  # for which its indices are None, and `x[None]` adds an axis
        kept = dets.new_empty(0, dtype=torch.int64)
    elif dets.ndim == 2 and dets.shape[1] > 5:
        kept = nms_rotated(dets[:, :5], scores, *arguments, **keywords)[1]
    else:
        return nms_rotated(dets, scores, *arguments, **keywords)
    return torch.cat([dets[kept], scores[kept].reshape(-1, 1)], dim=1), kept


def separate_classes_by_label(module: ModuleType) -> None:
    def batched_nms(
        _: Function,
        boxes: Tensor,
        scores: Tensor,
        idxs: Tensor,
        nms_cfg: Mapping[str, Any] | None,
        class_agnostic: bool = False,
    ) -> tuple[Tensor, Tensor]:
        if nms_cfg is None:
            kept = _by_falling_score(scores)
            return torch.cat([boxes[kept], scores[kept, None]], dim=1), kept
        options = {"iou_threshold" if name == "iou_thr" else name: value for name, value in nms_cfg.items()}
        options.pop("split_thr", None)  # which only bounds the memory of mmcv's kernel
        options.pop("labels", None)  # which mmcv's nms_rotated takes, and ignores
        labels = None if options.pop("class_agnostic", class_agnostic) else _as_labels(idxs, boxes)
        max_num = integer(options.pop("max_num", -1))
        max_count = max_num if max_num > 0 else None
        kind = options.pop("type", "nms")
        suppress = getattr(module, kind) if isinstance(kind, str) else kind
        if suppress is module.nms or suppress is module.nms_rotated:
            native = _upright if suppress is module.nms else _rotated
            kept = native(boxes, scores, labels, max_count, **options)
            kept_scores = scores[kept]
        else:
            results = _class_by_class(suppress, boxes, scores, labels, options)
            kept, kept_scores = (result[:max_count] for result in results)
        return torch.cat([boxes[kept], kept_scores.reshape(-1, 1)], dim=1), kept

    wrap(module, batched_nms=batched_nms, nms_rotated=_of_five_columns)


@needs_float64
def without_ties(suppress: Function, boxes: Tensor, scores: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """For an NMS that returns only indices. It gets ranks for scores, since its own sort is not stable.

    Half boxes are widened, or their corners would be rounded into centres.
    """
    ranks = _by_falling_score(scores).argsort(dim=0).double()
    return suppress(widened(suppress.__name__, "boxes", boxes), -ranks, *arguments, **keywords)


def break_ties_by_index(module: ModuleType) -> None:
    wrap(module, nms_bev=without_ties)
