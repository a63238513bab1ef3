import torch
from harness import Spec


def build(boxes, height, width, anchors):
    extent = torch.tensor([width * 8, height * 4]).repeat(2)
    return {
        "boxes": (torch.rand(boxes, 4, dtype=torch.float64) * 1.6 - 0.3) * extent,
        "featmap_size": (height, width),
        "stride": (8, 4),
        "num_base_anchors": anchors,
    }


SPEC = Spec(
    "anchor_response_flags",
    build,
    sizes={"boxes": 19, "height": 5, "width": 7, "anchors": 3},
    large={"boxes": 5000, "height": 700, "width": 900, "anchors": 9},
    options=({}, {"stride": 6}),
    coordinates=("boxes",),
)
