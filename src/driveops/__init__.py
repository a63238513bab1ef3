"""Fast, exact PyTorch operators for driving perception."""

from importlib.metadata import version as _version

from driveops import nn, reference
from driveops.boxes._anchor_response_flags import anchor_response_flags
from driveops.camera._bev_pool import bev_pool
from driveops.camera._deformable_aggregation import deformable_aggregation
from driveops.camera._grid_sample_3d import grid_sample_3d
from driveops.camera._pack_feature_maps import pack_feature_maps
from driveops.camera._roi_align_rotated import roi_align_rotated

__version__ = _version("driveops")

__all__ = [
    "anchor_response_flags",
    "bev_pool",
    "deformable_aggregation",
    "grid_sample_3d",
    "nn",
    "pack_feature_maps",
    "reference",
    "roi_align_rotated",
]
