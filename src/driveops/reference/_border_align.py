import itertools

import torch
from torch import Tensor

from driveops.reference._common.interpolation import largest_samples
from driveops.reference._common.zeros import linked


def border_align(input: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    maps = input.unflatten(1, (4, input.shape[1] // 4))
    steps = torch.arange(pool_size + 1, device=boxes.device)
    output = linked(input.new_zeros(len(input), maps.shape[2], boxes.shape[1], 4), input)
    for batch, edge in itertools.product(range(len(input)), range(4)):
        corners = boxes[batch].detach().unflatten(1, (2, 2))[..., None]  # [K, first or second, x or y, 1]
        start, end = corners[:, edge // 2], corners[:, 1 - edge // 2]
        x, y = (
            start[:, axis] + steps * ((end - start)[:, axis] / pool_size if axis == edge % 2 else 0)
            for axis in (0, 1)
        )
        output[batch, :, :, edge] = largest_samples(maps[batch, edge], y, x).T
    return output
