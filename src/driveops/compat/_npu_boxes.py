"""torch_npu's operators on boxes."""

from collections.abc import Sequence
from typing import Any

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


def _sizes(value: Any) -> int | list[int]:
    is_several = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    return integers(*value) if is_several else integer(value)
