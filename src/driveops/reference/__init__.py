"""Each operator in plain torch, with the same signature: its definition, and the oracle of the tests.

They check nothing and compute in the dtype of their inputs. Give them float64.
"""

from driveops.reference._anchor_response_flags import anchor_response_flags
from driveops.reference._bev_pool import bev_pool
from driveops.reference._deformable_aggregation import deformable_aggregation
from driveops.reference._grid_sample_3d import grid_sample_3d
from driveops.reference._roi_align_rotated import roi_align_rotated

__all__ = [
    "anchor_response_flags",
    "bev_pool",
    "deformable_aggregation",
    "grid_sample_3d",
    "roi_align_rotated",
]
