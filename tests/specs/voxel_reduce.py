import torch
from harness import Spec


def build(batch, points, voxels, channels):
    return {
        "features": torch.randn(batch, points, channels, dtype=torch.float64),
        "indices": torch.randint(-2, voxels + 2, (batch, points)),
        "num_voxels": voxels,
    }


SPEC = Spec(
    "voxel_reduce",
    build,
    sizes={"batch": 2, "points": 30, "voxels": 21, "channels": 5},
    large={"points": 1500, "voxels": 500, "channels": 40},
    variables=("features",),
    options=({}, {"mode": "sum"}, {"mode": "mean"}),
    atomics=True,
    channel_axis=-1,
    batch_is_optional=("features",),
)
