"""Sparse4D's matching and denoising anchors, for the whole batch at once.

L1 distances tie in exact arithmetic, so the last bit of a cost can decide a match. Each cost therefore takes
the library's roundings, in its order.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import padded_boxes, uploaded
from driveops.compat._speedups.hungarian import matched_boxes, require_matchable

_PENALTY = 1e8  # in place of a cost that is NaN or -inf, as for a box whose velocity is unknown
_NEGATIVE = -3  # the label of a denoising anchor without a box


def sample(
    original: Original,
    sampler: Any,
    cls_pred: Tensor,
    box_pred: Tensor,
    cls_target: Sequence[Tensor],
    box_target: Sequence[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    original.require_compared(sampler._cls_cost)
    _require_usual(original, sampler, cls_target, box_target, box_pred)
    batch, num_queries, num_classes = cls_pred.shape
    if box_pred.shape != (len(box_target), num_queries, box_target[0].shape[1] + 1) or len(box_pred) != batch:
        raise Declined("its predictions do not have the sizes of its targets")
    # Otherwise the rounding of the sum, or of the power, would follow the tensors' shapes.
    if box_pred.stride(2) != 1 or sampler.gamma != 2:
        raise Declined("its `gamma` is not 2, or its predictions are transposed")
    counts = [len(each) for each in cls_target]
    require_matchable(num_queries, max(counts))

    # The boxes of all samples are stacked, so that only the finished costs are padded.
    labels, targets = torch.cat(list(cls_target)), _encoded(torch.cat(list(box_target)))
    weights = (~targets.isnan()).to(targets.dtype)
    for label, class_weights in (sampler.cls_wise_reg_weights or {}).items():
        weights = _like(weights, class_weights).where((labels == label)[:, None], weights)
    samples = _like(labels, [index for index, count in enumerate(counts) for _ in range(count)])
    gaps = box_pred.detach().index_select(0, samples).sub_(targets[:, None]).abs_().mul_(weights[:, None])
    cost = _class_costs(sampler, cls_pred.detach()).mT[samples, labels] + _box_costs(sampler, gaps)
    cost = cost.nan_to_num(nan=_PENALTY, posinf=torch.inf, neginf=_PENALTY)

    sizes, starts = _like(labels, [counts, [0, *accumulate(counts[:-1])]])
    rows = (starts[:, None] + torch.arange(max(counts), device=starts.device)).clamp(max=len(labels) - 1)
    matches = _among_stacked(matched_boxes(cost[rows].mT, sizes), starts)
    return _taken(labels, matches, num_classes), _taken(targets, matches, 0), _taken(weights, matches, 0)


def get_dn_anchors(
    original: Original,
    sampler: Any,
    cls_target: Sequence[Tensor],
    box_target: Sequence[Tensor],
    gt_instance_id: Sequence[Tensor] | None = None,
) -> tuple[Tensor | None, ...] | None:
    groups, kept = sampler.num_dn_groups, slice(sampler.max_dn_gt if sampler.max_dn_gt > 0 else None)
    if groups <= 0 or not any(map(len, cls_target)):
        return None
    each_labels, each_boxes = [each[kept] for each in cls_target], [each[kept] for each in box_target]
    _require_usual(original, sampler, each_labels, each_boxes, each_boxes[0])
    each_ids = None
    if gt_instance_id is not None and sampler.num_temp_dn_groups > 0:
        each_ids = [each[kept] for each in gt_instance_id]
        forms = [(each.shape, each.device, each_ids[0].dtype) for each in each_labels]
        if [(each.shape, each.device, each.dtype) for each in each_ids] != forms:
            raise Declined("its instance ids are not one for each box, of one dtype")
    most = max(map(len, each_labels))
    require_matchable(2 * most, most)

    # Padding is matched like any box. The noise is drawn for [groups * batch], with the group outermost.
    boxes, labels = padded_boxes(each_boxes, each_labels)
    targets = _encoded(boxes).masked_fill((labels == -1)[..., None], 0)
    repeated = targets.repeat(groups, 1, 1)
    anchors = _noisy(repeated, _like(targets, sampler.dn_noise_scale), sampler.add_neg_dn)
    matches = matched_boxes(_box_costs(sampler, (anchors[:, None] - repeated[:, :, None]).abs_()).mT)
    anchors, matches = (
        each.unflatten(0, (groups, -1)).transpose(0, 1).flatten(1, 2) for each in (anchors, matches)
    )

    matches = _among_stacked(matches, torch.arange(0, labels.numel(), most, device=labels.device))
    matched_labels = _taken(labels.flatten(), matches, _NEGATIVE)
    is_valid = matched_labels >= 0
    if sampler.add_neg_dn:  # a negative counts unless it was made from padding
        is_valid |= (matched_labels == _NEGATIVE) & (labels >= 0).repeat(1, 2 * groups)
    ids = None if each_ids is None else _taken(pad_sequence(each_ids, True, -1).flatten(), matches, -1)
    group = torch.arange(matches.shape[1], device=labels.device) // (matches.shape[1] // groups)
    is_hidden = group[:, None] != group  # from attention
    return anchors, _taken(targets.flatten(0, 1), matches, 0), matched_labels, is_hidden, is_valid, ids


def _require_usual(
    original: Original, sampler: Any, labels: Sequence[Tensor], boxes: Sequence[Tensor], model: Tensor
) -> None:
    """The boxes must have the dtype and the device of `model`."""
    original.require_compared(sampler.encode_reg_target, sampler._box_cost)
    original.require_kernels(model)
    if model.dtype not in (torch.float32, torch.float64) or not len(labels) == len(boxes) > 0:
        raise Declined("its boxes are in half precision, or its batch is empty or uneven")
    for each_labels, each_boxes in zip(labels, boxes, strict=True):
        if each_boxes.shape != (*each_labels.shape, boxes[0].shape[-1]) or each_labels.ndim != 1:
            raise Declined("its labels are not one for each box")
        if (each_labels.dtype, each_boxes.dtype) != (torch.int64, model.dtype) or each_boxes.requires_grad:
            raise Declined("its labels are not int64, or its boxes have a gradient or dtypes of their own")
        if not each_labels.device == each_boxes.device == model.device:
            raise Declined("its tensors are on several devices")


def _like(tensor: Tensor, numbers: Any) -> Tensor:
    return uploaded(numbers, tensor.dtype, tensor.device)


def _encoded(boxes: Tensor) -> Tensor:
    """The centre, the sizes' logarithms, the heading's sine and cosine, and the velocity."""
    yaw = boxes[..., 6:7]
    return torch.cat([boxes[..., :3], boxes[..., 3:6].log(), yaw.sin(), yaw.cos(), boxes[..., 7:]], dim=-1)


def _class_costs(sampler: Any, logits: Tensor) -> Tensor:
    """`[B, queries, classes]`: by how much the focal loss grows if a query is given that class."""

    def log_likelihood(right: Tensor, wrong: Tensor, balance: float) -> Tensor:
        return right.add(sampler.eps).log().mul(balance) * wrong.pow(2)

    present = logits.sigmoid()
    absent = 1 - present
    change = log_likelihood(absent, present, 1 - sampler.alpha) - log_likelihood(
        present, absent, sampler.alpha
    )
    return change.mul(sampler.cls_weight)


def _box_costs(sampler: Any, gaps: Tensor) -> Tensor:
    """Weighted sums of `[..., boxes, queries, columns]`, which it overwrites.

    With the queries innermost, a GPU's matching reads whole cache lines.
    """
    return gaps.mul_(_like(gaps, sampler.reg_weights)).sum(dim=-1).mul_(sampler.box_weight)


def _noisy(targets: Tensor, scale: Tensor, adds_negatives: bool) -> Tensor:
    """Each box moved by up to `scale`, and then perhaps each moved by one to two times that."""
    near = targets + (torch.rand_like(targets) * 2 - 1) * scale
    if not adds_negatives:
        return near
    distances = (torch.rand_like(targets) + 1) * scale
    return torch.cat([near, targets + distances.where(torch.rand_like(targets) > 0.5, -distances)], dim=1)


def _among_stacked(matches: Tensor, starts: Tensor) -> Tensor:
    """Numbers each matched box, still from 1, among those of all samples."""
    return matches.where(matches == 0, matches + starts[:, None])


def _taken(values: Tensor, matches: Tensor, background: int) -> Tensor:
    """From `[boxes, ...]` to `[B, queries, ...]`."""
    return pad(values, (0, 0) * (values.ndim - 1) + (1, 0), value=background)[matches]
