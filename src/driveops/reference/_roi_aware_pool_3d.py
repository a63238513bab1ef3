import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import REDUCTIONS, choice, repeated
from driveops.reference._common.boxes import centred, local_positions
from driveops.reference._common.zeros import linked
from driveops.reference._points_in_boxes import points_in_boxes_mask


def roi_aware_pool_3d(
    features: Tensor,
    points: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    *,
    mode: str = "max",
    max_points: int | None = None,
    from_bottom: bool = False,
    open_sides: bool = False,
) -> Tensor:
    choice("roi_aware_pool_3d", "mode", mode, REDUCTIONS)
    sizes = repeated(output_size, 3)
    shape = (*boxes.shape[:2], *sizes)
    inside = points_in_boxes_mask(points, boxes, from_bottom=from_bottom)
    boxes = centred(boxes) if from_bottom else boxes
    local = local_positions(points, boxes)
    if open_sides:
        inside &= (local[..., :2].abs() < boxes[:, None, :, 3:5] / 2).all(dim=-1)
    batch, point, box = inside.nonzero(as_tuple=True)
    extent, counts = boxes[batch, box, 3:6], boxes.new_tensor(sizes)
    position = (local[batch, point, box] + extent / 2) * counts / extent
    x, y, z = torch.minimum(position.floor().clamp(min=0), counts - 1).long().unbind(dim=1)
    cell = (((batch * shape[1] + box) * shape[2] + x) * shape[3] + y) * shape[4] + z

    # A table [cells with points, places, C], with each cell's points in their order.
    cell, order = cell.sort(stable=True)
    filled, row, members = cell.unique_consecutive(return_inverse=True, return_counts=True)
    place = torch.arange(len(cell), device=cell.device) - (members.cumsum(0) - members)[row]
    num_places = int(members.max()) if len(members) else 1
    table = features.new_full(
        (len(filled), num_places, features.shape[2]), 0 if mode == "mean" else -torch.inf
    )
    table = table.index_put((row, place), features[batch[order], point[order]])
    table = table if max_points == -1 else table[:, :max_points]

    output = linked(features.new_zeros(math.prod(shape), features.shape[2]), features)
    if table.numel():
        taken = members.clamp(max=table.shape[1])[:, None]
        output = output.index_put(
            (filled,), table.sum(dim=1) / taken if mode == "mean" else table.max(dim=1).values
        )
    return output.view(*shape, features.shape[2])
