import torch
from harness import Spec

from specs._boxes import scene


def build(batch, points, boxes, channels, cells_x, cells_y, cells_z):
    return {
        "features": torch.randn(batch, points, channels, dtype=torch.float64),
        **scene(batch, points, boxes),
        "output_size": (cells_x, cells_y, cells_z),
    }


SPEC = Spec(
    "roi_aware_pool_3d",
    build,
    sizes={"batch": 2, "points": 150, "boxes": 9, "channels": 5, "cells_x": 4, "cells_y": 3, "cells_z": 2},
    large={"points": 2000, "boxes": 40, "channels": 70},
    variables=("features",),
    options=(
        {},
        {"mode": "mean", "max_points": -1},
        {"output_size": 2, "max_points": 2},
        {"mode": "mean", "max_points": 2},
    ),
    coordinates=("points", "boxes"),
    channel_axis=-1,
    needs=("cells_x", "cells_y", "cells_z"),
)
