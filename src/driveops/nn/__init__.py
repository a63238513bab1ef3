"""Modules that wrap the functions of `driveops`."""

from driveops.nn._roi_align_rotated import RoIAlignRotated

__all__ = ["RoIAlignRotated"]
