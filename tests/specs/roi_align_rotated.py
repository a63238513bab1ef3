import torch
from harness import Spec


def build(batch, channels, height, width, rois, bins_y, bins_x):
    """RoIs of up to 12 by 8 units, some across the border or outside."""
    low = torch.tensor([0, -2, -2, 0, 0, -4])
    high = torch.tensor([batch, width + 2, height + 2, 12, 8, 4])
    table = low + torch.rand(rois if batch else 0, 6, dtype=torch.float64) * (high - low)
    table[:, 0].floor_()
    return {
        "input": torch.randn(batch, channels, height, width, dtype=torch.float64),
        "rois": table,
        "output_size": (bins_y, bins_x),
    }


SPEC = Spec(
    "roi_align_rotated",
    build,
    sizes={"batch": 2, "channels": 5, "height": 19, "width": 11, "rois": 9, "bins_y": 3, "bins_x": 4},
    large={"batch": 1, "channels": 40, "height": 130, "width": 50, "rois": 300},
    variables=("input",),
    options=(
        {},
        {"output_size": 2, "sampling_ratio": -1, "aligned": False},
        {"spatial_scale": 3.0},
        {"spatial_scale": 0.4, "sampling_ratio": 3, "aligned": False, "clockwise": True},
    ),
    needs=("bins_y", "bins_x"),
    must_be_finite=("rois",),
    linear=True,
    atomics=True,
)
