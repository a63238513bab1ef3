import torch
from torch import Tensor


def local_positions(points: Tensor, boxes: Tensor) -> Tensor:
    """`[B, N, M, 3]`: each point in the frame of each box, from its centre."""
    x, y, z = (points[:, :, None] - boxes[:, None, :, :3]).unbind(dim=-1)
    cos, sin = boxes[:, None, :, 6].cos(), boxes[:, None, :, 6].sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin, z], dim=-1)


def centred(boxes: Tensor) -> Tensor:
    """From boxes whose z is the bottom face. One with a height of 0 rises 1 from there."""
    height = boxes[..., 5:6].where(boxes[..., 5:6] != 0, 1)
    return torch.cat(
        [boxes[..., :2], boxes[..., 2:3] + height / 2, boxes[..., 3:5], height, boxes[..., 6:]], -1
    )
