import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from driveops.reference._common.interpolation import interpolate_inside
from driveops.reference._common.levels import Table, tables
from driveops.reference._common.zeros import linked


def deformable_attention(
    value: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    def sample(rows: Tensor, height: int, width: int, x: Tensor, y: Tensor) -> Tensor:
        return interpolate_inside(rows, (height, width), (y * height - 0.5, x * width - 0.5))

    return _attend(sample, value, *tables(spatial_shapes, level_start_index), sampling_locations, weights)


def geometric_kernel_attention(
    value: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    def sample(rows: Tensor, height: int, width: int, x: Tensor, y: Tensor) -> Tensor:
        if len(rows) == 0:
            return rows.new_zeros(len(x), rows.shape[1])
        return rows[y.clamp(0, height - 1).long() * width + x.clamp(0, width - 1)]

    return _attend(sample, value, *tables(spatial_shapes, level_start_index), sampling_locations, weights)


def _attend(
    sample: Callable[..., Tensor],
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> Tensor:
    batch_size, num_queries, num_heads, num_levels, num_points = weights.shape
    output = linked(value.new_zeros(batch_size, num_queries, *value.shape[2:]), value, locations, weights)
    for batch, head, level in itertools.product(range(batch_size), range(num_heads), range(num_levels)):
        height, width = shapes[level].tolist()
        rows = value[batch, :, head].narrow(0, int(starts[level]), height * width)
        samples = sample(rows, height, width, *locations[batch, :, head, level].flatten(0, 1).unbind(dim=1))
        by_query = samples.view(num_queries, num_points, value.shape[3])
        output[batch, :, head] += torch.sum(weights[batch, :, head, level, :, None] * by_query, dim=1)
    return output.flatten(2)
