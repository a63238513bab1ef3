import itertools

import torch
from torch import Tensor

from driveops.reference._common.interpolation import interpolate_inside
from driveops.reference._common.levels import Table, tables
from driveops.reference._common.zeros import linked


def depth_weighted_attention(
    value: Tensor,
    depth: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    shapes, starts = tables(spatial_shapes, level_start_index)
    batch_size, num_queries, num_heads, num_levels, num_points = weights.shape
    output = value.new_zeros(batch_size, num_queries, *value.shape[2:])
    output = linked(output, value, depth, sampling_locations, weights)
    depth, num_bins = depth.expand(-1, -1, num_heads, -1), depth.shape[3]
    for batch, head, level in itertools.product(range(batch_size), range(num_heads), range(num_levels)):
        height, width = shapes[level].tolist()
        pixels = slice(int(starts[level]), int(starts[level]) + height * width)
        volume = depth[batch, pixels, head, :, None] * value[batch, pixels, head, None]
        x, y, z = sampling_locations[batch, :, head, level].flatten(0, 1).unbind(dim=1)
        positions = y * height - 0.5, x * width - 0.5, z * num_bins - 0.5
        samples = interpolate_inside(volume.flatten(0, 1), (height, width, num_bins), positions)
        by_query = samples.view(num_queries, num_points, value.shape[3])
        output[batch, :, head] += torch.sum(weights[batch, :, head, level, :, None] * by_query, dim=1)
    return output.flatten(2)
