import torch
from harness import Spec


def build(points, rows, bins, channels, batch, depth, height, width):
    """Indices repeat, and about one point in six is outside the grid. Without rows or bins, all are."""
    count = batch * depth * height * width
    cells = (torch.rand(points) * 1.2 - 0.2) * count
    return {
        "feats": torch.randn(rows, channels, dtype=torch.float64),
        "depth": torch.randn(bins, dtype=torch.float64),
        "feat_index": torch.randint(max(rows, 1), (points,)),
        "depth_index": torch.randint(max(bins, 1), (points,)),
        "cell_index": cells.floor().long().clamp(max=count - 1)
        if rows and bins
        else torch.full((points,), -1),
        "grid_size": (batch, depth, height, width),
    }


SPEC = Spec(
    "bev_pool_weighted",
    build,
    sizes={
        "points": 190,
        "rows": 23,
        "bins": 90,
        "channels": 6,
        "batch": 2,
        "depth": 3,
        "height": 5,
        "width": 7,
    },
    large={"points": 8000, "rows": 6000, "bins": 7000, "channels": 40, "depth": 1, "height": 20, "width": 30},
    variables=("feats", "depth"),
    atomics=True,
)
