import itertools

import torch
from harness import Spec


def build(batch, channels, depth, height, width, out_depth, out_height, out_width):
    grid = torch.rand(batch, out_depth, out_height, out_width, 3, dtype=torch.float64) * 2.6 - 1.3
    grid[:, :, :, ::4] *= 4  # far enough for several reflections
    return {"input": torch.randn(batch, channels, depth, height, width, dtype=torch.float64), "grid": grid}


SPEC = Spec(
    "grid_sample_3d",
    build,
    sizes={
        "batch": 2,
        "channels": 6,
        "depth": 3,
        "height": 5,
        "width": 7,
        "out_depth": 2,
        "out_height": 4,
        "out_width": 9,
    },
    large={"batch": 1, "channels": 20, "height": 40, "width": 50, "out_height": 90, "out_width": 80},
    variables=("input", "grid"),
    options=tuple(
        {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
        for mode, padding_mode, align_corners in itertools.product(
            ("nearest", "bilinear"), ("zeros", "border", "reflection"), (False, True)
        )
    ),
    coordinates=("grid",),
    atomics=True,
)
