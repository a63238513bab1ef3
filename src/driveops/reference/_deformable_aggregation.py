import itertools

import torch
from torch import Tensor

from driveops.reference._common.interpolation import interpolate
from driveops.reference._common.levels import Table, tables
from driveops.reference._common.zeros import linked


def deformable_aggregation(
    features: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    shapes, starts = tables(spatial_shapes, level_start_index)
    batch_size, num_anchors, _, num_cameras, num_levels, num_groups = weights.shape
    num_channels = features.shape[2]
    in_view = ((sampling_locations > 0) & (sampling_locations < 1)).all(dim=-1)
    group_of_channel = torch.arange(num_channels, device=features.device) * num_groups // max(num_channels, 1)

    output = linked(
        features.new_zeros(batch_size * num_anchors, num_channels), features, sampling_locations, weights
    )
    for batch, camera, level in itertools.product(range(batch_size), range(num_cameras), range(num_levels)):
        anchor, point = in_view[batch, :, :, camera].nonzero(as_tuple=True)
        x, y = sampling_locations[batch, anchor, point, camera].unbind(dim=1)
        height, width = shapes[camera, level].tolist()
        rows = features[batch].narrow(0, int(starts[camera, level]), height * width)
        samples = interpolate(rows, (height, width), (y * height - 0.5, x * width - 0.5))
        weight = weights[batch, anchor, point, camera, level][:, group_of_channel]
        output = output.index_add(0, batch * num_anchors + anchor, weight * samples)
    return output.view(batch_size, num_anchors, num_channels)
