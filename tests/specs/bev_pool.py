import torch
from harness import Spec


def build(rows, channels, batch, depth, height, width):
    # About one row in six lies just outside the grid on some axis.
    coords = (torch.rand(rows, 4) * 1.04 - 0.02) * torch.tensor([height, width, depth, batch])
    return {
        "feats": torch.randn(rows, channels, dtype=torch.float64),
        "coords": coords.floor().long(),
        "grid_size": (batch, depth, height, width),
    }


SPEC = Spec(
    "bev_pool",
    build,
    sizes={"rows": 190, "channels": 6, "batch": 2, "depth": 3, "height": 5, "width": 7},
    large={"rows": 60000, "channels": 40, "batch": 1, "depth": 2, "height": 50, "width": 70},
    variables=("feats",),
    linear=True,
    atomics=True,
)
