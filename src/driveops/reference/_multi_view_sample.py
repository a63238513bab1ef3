import itertools
from collections.abc import Sequence

from torch import Tensor

from driveops.reference._common.interpolation import interpolate_inside
from driveops.reference._common.zeros import linked


def multi_view_sample(feature_maps: Sequence[Tensor], sampling_locations: Tensor, weights: Tensor) -> Tensor:
    batch_size, num_views, _, _, num_channels = feature_maps[0].shape
    position = sampling_locations[..., 2].detach() * (num_views - 1)
    views = position.sign() * (position.abs() + 0.5).floor()
    output = linked(
        feature_maps[0].new_zeros(*weights.shape[:3], num_channels),
        *feature_maps,
        sampling_locations,
        weights,
    )
    for batch, view, level in itertools.product(
        range(batch_size), range(num_views), range(len(feature_maps))
    ):
        query, point = (views[batch] == view).nonzero(as_tuple=True)
        x, y, _ = sampling_locations[batch, query, point].unbind(dim=1)
        image = feature_maps[level][batch, view]
        height, width, _ = image.shape
        samples = interpolate_inside(
            image.flatten(0, 1), (height, width), (y * (height - 1), x * (width - 1))
        )
        output[batch, query, point] += weights[batch, query, point, level, None] * samples
    return output.transpose(2, 3)
