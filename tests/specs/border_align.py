import torch
from harness import Spec


def build(batch, channels, height, width, boxes, pool_size):
    """`channels` is per edge. Some boxes cross the border, and some are mirrored."""
    extent = torch.tensor([width + 4, height + 4] * 2)
    return {
        "input": torch.randn(batch, 4 * channels, height, width, dtype=torch.float64),
        "boxes": torch.rand(batch, boxes, 4, dtype=torch.float64) * extent - 2.5,
        "pool_size": pool_size,
    }


SPEC = Spec(
    "border_align",
    build,
    sizes={"batch": 2, "channels": 3, "height": 9, "width": 7, "boxes": 11, "pool_size": 5},
    large={"batch": 2, "channels": 20, "height": 30, "width": 44, "boxes": 70},
    variables=("input",),
    coordinates=("boxes",),
    needs=("pool_size",),
    atomics=True,
)
