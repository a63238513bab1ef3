"""torch_npu's operators on boxes."""

from collections.abc import Sequence

from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integer, sizes


def npu_anchor_response_flags(
    self: Tensor,
    featmap_size: Number | Sequence[Number],
    stride: Number | Sequence[Number],
    num_base_anchors: Number,
) -> Tensor:
    """`driveops.anchor_response_flags`; `self` holds the boxes.

    `stride` is (x, y), and 0 or less raises. A centre off the map sets no flag.
    """
    return driveops.anchor_response_flags(self, sizes(featmap_size), sizes(stride), integer(num_base_anchors))
