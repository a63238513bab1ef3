"""torch_npu's operators on boxes."""

from collections.abc import Sequence

from torch import Tensor

import driveops
from driveops.compat._arguments import Number, integer, integers


def npu_anchor_response_flags(
    self: Tensor,
    featmap_size: Number | Sequence[Number],
    stride: Number | Sequence[Number],
    num_base_anchors: Number,
) -> Tensor:
    """`driveops.anchor_response_flags`; `self` holds the boxes."""
    return driveops.anchor_response_flags(
        self, _sizes(featmap_size), _sizes(stride), integer(num_base_anchors)
    )


def _sizes(value: Number | Sequence[Number]) -> int | list[int]:
    if isinstance(value, Tensor):
        return integers(*value) if value.dim() else integer(value)
    return integers(*value) if isinstance(value, Sequence) else integer(value)
