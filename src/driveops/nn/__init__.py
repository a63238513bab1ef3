"""Modules around the functions of `driveops`. Those that have mmcv's names load its state dicts.

A module with weights takes `device` and `dtype`, as torch's do, and has `reset_parameters`.
"""

from driveops.nn._border_align import BorderAlign
from driveops.nn._deform_conv2d import (
    DeformConv2d,
    DeformConv2dPack,
    ModulatedDeformConv2d,
    ModulatedDeformConv2dPack,
)
from driveops.nn._deformable_aggregation import DeformableAggregation
from driveops.nn._deformable_attention import MultiScaleDeformableAttention
from driveops.nn._lift_splat import LiftSplat
from driveops.nn._pillar_encoder import PillarEncoder
from driveops.nn._roi_align import RoIAlign
from driveops.nn._roi_align_rotated import RoIAlignRotated
from driveops.nn._spatial_cross_attention import SpatialCrossAttention
from driveops.nn._voxel_encoder import VoxelEncoder

__all__ = [
    "BorderAlign",
    "DeformConv2d",
    "DeformConv2dPack",
    "DeformableAggregation",
    "LiftSplat",
    "ModulatedDeformConv2d",
    "ModulatedDeformConv2dPack",
    "MultiScaleDeformableAttention",
    "PillarEncoder",
    "RoIAlign",
    "RoIAlignRotated",
    "SpatialCrossAttention",
    "VoxelEncoder",
]
