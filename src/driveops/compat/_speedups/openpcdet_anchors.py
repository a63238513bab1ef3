"""The targets of OpenPCDet's anchor heads."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

import driveops
from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import uploaded
from driveops.interop import TensorCache

_MAX_CLASSES = 64


class _Anchors(NamedTuple):
    """All classes' anchors in the order of the head's outputs."""

    made_from: tuple[Any, ...]
    aligned: Tensor  # [A, 7]
    encodable: Tensor  # [A, code size]
    classes: Tensor  # [A]


_ANCHORS = TensorCache[_Anchors]()


def assign_targets(
    original: Original, assigner: Any, all_anchors: list[Tensor], gt_boxes_with_classes: Tensor
) -> dict[str, Tensor]:
    coder, names = assigner.box_coder, list(assigner.anchor_class_names)
    original.require_compared(assigner.assign_targets_single, coder.encode_torch)
    original.require_kernels(gt_boxes_with_classes)
    boxes, numbers = gt_boxes_with_classes[..., :-1], gt_boxes_with_classes[..., -1].int()
    _require_usual(assigner, all_anchors, boxes)
    anchors = _joined_anchors(original, assigner, all_anchors)

    # Padding is the run of rows at the end whose sums are 0, but never the first row.
    is_padding = (boxes.sum(dim=2) != 0).flip(1).cumsum(1).flip(1) == 0
    is_padding[:, :1].fill_(False)
    # Numbers count from 1, so that 0 stands for the last name.
    places = [names.index(name) if name in names else -1 for name in assigner.class_names]
    box_classes = uploaded(places, torch.int32, boxes.device)[numbers.masked_fill(is_padding, 1) - 1]
    matches = driveops.assign_anchors(
        anchors.aligned,
        _aligned(original, boxes),
        anchors.classes,
        box_classes.masked_fill_(is_padding, -1),
        positive_iou=[assigner.matched_thresholds[name] for name in names],
        negative_iou=[assigner.unmatched_thresholds[name] for name in names],
    )

    without_box = uploaded([-1, 0], torch.int32, boxes.device).expand(
        len(boxes), 2
    )  # for matches of -2 and -1
    labels = torch.cat([without_box, numbers], dim=1).gather(1, matches + 2)
    weights = labels.clamp(0, 1).float()
    if assigner.norm_by_num_examples:
        examples = labels.new_zeros(len(boxes), len(names)).index_add_(
            1, anchors.classes, (labels >= 0).int()
        )
        weights *= examples.clamp(min=1).reciprocal()[:, anchors.classes]
    matches.masked_fill_(labels <= 0, -1)
    residuals = driveops.anchor_residuals(anchors.encodable, _encodable(coder, boxes), matches)
    return {"box_cls_labels": labels, "box_reg_targets": residuals, "reg_weights": weights}


def _require_usual(assigner: Any, all_anchors: list[Tensor], boxes: Tensor) -> None:
    names, coder = assigner.anchor_class_names, assigner.box_coder
    if assigner.pos_fraction is not None:
        raise Declined("it samples anchors by `POS_FRACTION`")
    if assigner.match_height:
        raise Declined("it has `MATCH_HEIGHT`")
    if not 0 < len(all_anchors) == len(names) == len(set(names)) <= _MAX_CLASSES:
        raise Declined(f"it has not one set of anchors for each of 1 to {_MAX_CLASSES} classes")
    if not all(
        0 < assigner.unmatched_thresholds[name] <= assigner.matched_thresholds[name] for name in names
    ):
        raise Declined("an `unmatched_threshold` is 0, or above its `matched_threshold`")
    for each in boxes, *all_anchors:
        if each.dtype != torch.float32 or each.requires_grad or each.device != boxes.device:
            raise Declined("its boxes and anchors are not constant float32 tensors on one device")
    shapes = {(each.ndim, each.shape[-1], assigner.use_multihead or each.shape[:3]) for each in all_anchors}
    if len(shapes) > 1 or all_anchors[0].ndim != 6 or boxes.ndim != 3:
        raise Declined("its anchors or boxes have unusual shapes")
    if not 7 <= min(all_anchors[0].shape[-1], boxes.shape[-1]) == _num_columns(coder):
        raise Declined("its anchors or boxes do not have the columns of its code")


def _joined_anchors(original: Original, assigner: Any, all_anchors: list[Tensor]) -> _Anchors:
    """From each class's `[z, y, x, size, angle, column]`. A head passes the same tensors at each step."""
    coder = assigner.box_coder
    made_from = assigner.use_multihead, coder.code_size, coder.encode_angle_by_sincos, *map(id, all_anchors)
    if (known := _ANCHORS.get(all_anchors[0])) and known.made_from == made_from:
        return known
    if assigner.use_multihead:  # class after class, with the cells innermost
        parts = [each.permute(3, 4, 0, 1, 2, 5).flatten(0, 4)[None] for each in all_anchors]
    else:  # cell after cell
        parts = [each.flatten(3, 4).flatten(0, 2) for each in all_anchors]
    rows = torch.cat(parts, dim=1).flatten(0, 1)
    classes = [part.new_full(part.shape[:2], index, dtype=torch.int32) for index, part in enumerate(parts)]
    joined = _Anchors(
        made_from, _aligned(original, rows), _encodable(coder, rows), torch.cat(classes, dim=1).flatten()
    )
    _ANCHORS.set(all_anchors[0], joined, *all_anchors[1:])
    return joined


def _aligned(original: Original, boxes: Tensor) -> Tensor:
    """With angles of 0 or 90 degrees. At exactly 45 OpenPCDet turns a box, and the operator would not."""
    tilt = original.names["box_utils"].common_utils.limit_period(boxes[..., 6:7], 0.5, math.pi).abs()
    return torch.cat(
        [boxes[..., :6], torch.full_like(tilt, math.pi / 2).masked_fill_(tilt < math.pi / 4, 0)], -1
    )


def _encodable(coder: Any, boxes: Tensor) -> Tensor:
    """The columns whose residuals are the coder's."""
    angle = boxes[..., 6:7]
    angles = [angle.cos(), angle.sin()] if coder.encode_angle_by_sincos else [angle]
    sizes, others = boxes[..., 3:6].clamp(min=1e-5), boxes[..., 7 : _num_columns(coder)]
    return torch.cat([boxes[..., :3], sizes, *angles, others], dim=-1)


def _num_columns(coder: Any) -> int:
    """Of a box that the coder encodes."""
    return int(coder.code_size - bool(coder.encode_angle_by_sincos))
