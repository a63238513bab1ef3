"""Driving frames for the command line: read from a folder, or generated."""

from driveops.cli.frames.camera import Camera, project
from driveops.cli.frames.frame import Frame
from driveops.cli.frames.reader import read_frame, read_rig
from driveops.cli.frames.rig import street_rig
from driveops.cli.frames.street import street_scene

__all__ = ["Camera", "Frame", "project", "read_frame", "read_rig", "street_rig", "street_scene"]
