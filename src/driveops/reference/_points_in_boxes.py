import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.reference._common.boxes import centred, local_positions


def points_in_boxes_mask(points: Tensor, boxes: Tensor, *, from_bottom: bool = False) -> Tensor:
    z, height = boxes[:, None, :, 2], boxes[:, None, :, 5]
    bottom, top = (z, z + height) if from_bottom else (z - height / 2, z + height / 2)
    boxes = centred(boxes) if from_bottom else boxes
    sizes = boxes[:, None, :, 3:6]
    within = local_positions(points, boxes).abs() <= sizes / 2
    if from_bottom:  # the centre is rounded, and the faces are exact
        within[..., 2] = (points[:, :, None, 2] >= bottom) & (points[:, :, None, 2] <= top)
    within &= (sizes > 0) & sizes.isfinite()
    # The distance from the centre of a tall box loses digits that its faces keep.
    heights = points[:, :, None, 2].float()
    return (within.all(dim=-1) & (heights >= bottom.float()) & (heights <= top.float())).contiguous()


def points_in_boxes(points: Tensor, boxes: Tensor, *, from_bottom: bool = False) -> Tensor:
    mask = points_in_boxes_mask(points, boxes, from_bottom=from_bottom)
    first = F.pad(mask, (0, 1), value=True).byte().argmax(dim=-1)
    return first.where(mask.any(dim=-1), -1)


def sample_points_in_boxes(
    points: Tensor, boxes: Tensor, num_samples: int, *, from_bottom: bool = False
) -> Tensor:
    mask = points_in_boxes_mask(points, boxes, from_bottom=from_bottom)
    mask = F.pad(mask.transpose(1, 2), (0, 1))  # so that no row is empty
    inside_first = mask.byte().argsort(dim=-1, descending=True, stable=True)
    counts = mask.sum(dim=-1, keepdim=True)
    places = torch.arange(num_samples, device=points.device) % counts.clamp(min=1)
    return inside_first.gather(-1, places).where(counts > 0, -1)
