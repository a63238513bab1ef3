from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import repeated


def anchor_response_flags(
    boxes: Tensor, featmap_size: int | Sequence[int], stride: int | Sequence[int], num_base_anchors: int
) -> Tensor:
    height, width = repeated(featmap_size, 2)
    stride_x, stride_y = repeated(stride, 2)
    column = ((boxes[:, 0] + boxes[:, 2]) / 2 / stride_x).floor()
    row = ((boxes[:, 1] + boxes[:, 3]) / 2 / stride_y).floor()
    on_the_map = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    flags = boxes.new_zeros(height, width, num_base_anchors, dtype=torch.uint8)
    flags[row[on_the_map].long(), column[on_the_map].long()] = 1
    return flags.flatten()
