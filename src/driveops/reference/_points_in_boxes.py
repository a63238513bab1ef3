import torch
from torch import Tensor
from torch.nn import functional as F


def local_positions(points: Tensor, boxes: Tensor) -> Tensor:
    """`[B, N, M, 3]`: each point in the frame of each box, from its centre."""
    x, y, z = (points[:, :, None] - boxes[:, None, :, :3]).unbind(dim=-1)
    cos, sin = boxes[:, None, :, 6].cos(), boxes[:, None, :, 6].sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin, z], dim=-1)


def points_in_boxes_mask(points: Tensor, boxes: Tensor) -> Tensor:
    sizes = boxes[:, None, :, 3:6]
    within = (local_positions(points, boxes).abs() <= sizes / 2) & (sizes > 0) & sizes.isfinite()
    # The distance from the centre of a tall box loses digits that its faces keep.
    z, middle, half = points[:, :, None, 2].float(), boxes[:, None, :, 2], sizes[..., 2] / 2
    between = (z >= (middle - half).float()) & (z <= (middle + half).float())
    return (within.all(dim=-1) & between).contiguous()


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    mask = points_in_boxes_mask(points, boxes)
    first = F.pad(mask, (0, 1), value=True).byte().argmax(dim=-1)
    return first.where(mask.any(dim=-1), -1)


def sample_points_in_boxes(points: Tensor, boxes: Tensor, num_samples: int) -> Tensor:
    mask = F.pad(points_in_boxes_mask(points, boxes).transpose(1, 2), (0, 1))  # so that no row is empty
    inside_first = mask.byte().argsort(dim=-1, descending=True, stable=True)
    counts = mask.sum(dim=-1, keepdim=True)
    places = torch.arange(num_samples, device=points.device) % counts.clamp(min=1)
    return inside_first.gather(-1, places).where(counts > 0, -1)
