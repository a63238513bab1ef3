import torch
from harness import Spec


def build(batch, anchors, points, cameras, levels, groups, channels, height, width):
    """`channels` is per group. Cameras differ in shape, and unused rows lie between the maps."""
    shapes = [
        [height >> level, (width >> level) + camera] for camera in range(cameras) for level in range(levels)
    ]
    shapes = torch.tensor(shapes, dtype=torch.int64).view(-1, 2)
    rows = shapes.prod(dim=1) + 1
    return {
        "features": torch.randn(batch, int(rows.sum()), groups * channels, dtype=torch.float64),
        "spatial_shapes": shapes.view(cameras, levels, 2),
        "level_start_index": (rows.cumsum(0) - rows + 1).view(cameras, levels),
        "sampling_locations": torch.rand(batch, anchors, points, cameras, 2, dtype=torch.float64) * 1.4 - 0.2,
        "weights": torch.randn(batch, anchors, points, cameras, levels, groups, dtype=torch.float64),
    }


SPEC = Spec(
    "deformable_aggregation",
    build,
    sizes={
        "batch": 2,
        "anchors": 7,
        "points": 5,
        "cameras": 3,
        "levels": 2,
        "groups": 4,
        "channels": 3,
        "height": 6,
        "width": 9,
    },
    large={"batch": 1, "anchors": 700, "channels": 16, "height": 30, "width": 44},
    variables=("features", "sampling_locations", "weights"),
    coordinates=("sampling_locations",),
    channel_axis=-1,
    atomics=True,
)
