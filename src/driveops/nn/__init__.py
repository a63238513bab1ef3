"""Modules around the functions of `driveops`. Those with weights load mmcv's state dicts."""

from driveops.nn._border_align import BorderAlign
from driveops.nn._deform_conv2d import (
    DeformConv2d,
    DeformConv2dPack,
    ModulatedDeformConv2d,
    ModulatedDeformConv2dPack,
)
from driveops.nn._deformable_attention import MultiScaleDeformableAttention
from driveops.nn._roi_align import RoIAlign
from driveops.nn._roi_align_rotated import RoIAlignRotated

__all__ = [
    "BorderAlign",
    "DeformConv2d",
    "DeformConv2dPack",
    "ModulatedDeformConv2d",
    "ModulatedDeformConv2dPack",
    "MultiScaleDeformableAttention",
    "RoIAlign",
    "RoIAlignRotated",
]
