import torch
from harness import Spec


def build(batch, views, channels, queries, points, height, width):
    """Some points lie off the map, and some in no view."""
    return {
        "feature_map_0": torch.randn(batch, views, height, width, channels, dtype=torch.float64),
        "feature_map_1": torch.randn(
            batch, views, height // 2 + 1, width // 2, channels, dtype=torch.float64
        ),
        "sampling_locations": torch.rand(batch, queries, points, 3, dtype=torch.float64) * 1.6 - 0.3,
        "weights": torch.randn(batch, queries, points, 2, dtype=torch.float64),
    }


def with_a_list(feature_map_0, feature_map_1, **others):
    return {"feature_maps": [feature_map_0, feature_map_1], **others}


SPEC = Spec(
    "multi_view_sample",
    build,
    sizes={"batch": 2, "views": 3, "channels": 5, "queries": 11, "points": 4, "height": 6, "width": 9},
    large={"batch": 1, "channels": 24, "queries": 400, "height": 20, "width": 30},
    variables=("feature_map_0", "feature_map_1", "sampling_locations", "weights"),
    coordinates=("sampling_locations",),
    channel_axis=-1,
    atomics=True,
    adapt=with_a_list,
    like_main=("feature_map_1",),
    result_order=(0, 1, 3, 2),
)
