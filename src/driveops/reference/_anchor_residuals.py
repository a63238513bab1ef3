import torch
from torch import Tensor


def anchor_residuals(anchors: Tensor, boxes: Tensor, matches: Tensor, *, from_bottom: bool = False) -> Tensor:
    samples, rows = (matches >= 0).nonzero(as_tuple=True)
    start, end = anchors[rows].detach(), boxes[samples, matches[samples, rows]].detach()
    steps = end - start
    if from_bottom:
        steps[:, 2] += steps[:, 5] / 2
    steps[:, :2] /= torch.hypot(start[:, 3:4], start[:, 4:5])
    steps[:, 2] /= start[:, 5]
    steps[:, 3:6] = (end[:, 3:6] / start[:, 3:6]).log()
    residuals = anchors.new_zeros(len(boxes), *anchors.shape)
    residuals[samples, rows] = steps.to(anchors.dtype)
    return residuals
