from collections.abc import Sequence

import torch
from torch import Tensor


def assign_anchors(
    anchors: Tensor,
    boxes: Tensor,
    anchor_classes: Tensor | None = None,
    box_classes: Tensor | None = None,
    *,
    positive_iou: float | Sequence[float] = 0.6,
    negative_iou: float | Sequence[float] = 0.45,
    min_iou: float | Sequence[float] = 0.0,
    steal: bool = False,
) -> Tensor:
    """In float32 for every dtype, since its rounding decides the ties."""
    matches = anchors.new_full((len(boxes), len(anchors)), -1, dtype=torch.int64)
    if anchor_classes is None:
        anchor_classes = anchors.new_zeros(len(anchors), dtype=torch.int64)
    given = (torch.as_tensor(each, dtype=torch.float32) for each in (positive_iou, negative_iou, min_iou))
    thresholds = torch.stack(torch.broadcast_tensors(*given), dim=-1).view(-1, 3).tolist()
    for number, (positive, negative, least) in enumerate(thresholds):
        members = anchor_classes == number
        if boxes.shape[1] == 0 or not members.any():
            continue
        iou = _nearest_iou(anchors[members].float(), boxes.float())  # [B, M, members]
        if box_classes is not None:
            iou = iou * (box_classes == number)[..., None]
        best_iou, best_box = iou.max(dim=1)
        forces = (iou == iou.amax(dim=2, keepdim=True)) & (iou >= least) & (iou > 0)
        last_box = (forces * torch.arange(boxes.shape[1], device=boxes.device)[:, None]).amax(dim=1)
        by_threshold = best_box.where(best_iou >= positive, torch.where(best_iou < negative, -1, -2))
        matches[:, members] = torch.where(forces.any(dim=1), last_box if steal else best_box, by_threshold)
    return matches


def _nearest_iou(anchors: Tensor, boxes: Tensor) -> Tensor:
    anchor_low, anchor_high, anchor_area = _nearest_rectangles(anchors)
    box_low, box_high, box_area = _nearest_rectangles(boxes[:, :, None])
    along_x, along_y = (
        anchor_high[..., axis].minimum(box_high[..., axis])
        - anchor_low[..., axis].maximum(box_low[..., axis])
        for axis in (0, 1)
    )
    shared = along_x.clamp_(min=0) * along_y.clamp_(min=0)
    return shared / (anchor_area + box_area - shared).clamp(min=1e-6)


def _nearest_rectangles(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The lower and upper corners and the areas, which are all 0 for a box that overlaps nothing."""
    angle, sides = boxes[..., 6:], boxes[..., 3:5]
    tilt = (angle - (angle / torch.pi + 0.5).floor() * torch.pi).abs()
    half = torch.where(tilt > torch.pi / 4, sides.flip(-1), sides) / 2
    low, high = boxes[..., :2] - half, boxes[..., :2] + half
    area = (high - low).prod(dim=-1, keepdim=True)
    usable = (high > low).all(dim=-1, keepdim=True) & area.isfinite() & tilt.isfinite()
    return low.where(usable, 0), high.where(usable, 0), area.where(usable, 0)[..., 0]
