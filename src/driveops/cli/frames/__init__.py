"""Driving frames for the command line: read from a folder, or generated."""

from .camera import Camera, project
from .frame import Frame
from .reader import read_frame, read_rig
from .rig import street_rig
from .street import street_scene

__all__ = ["Camera", "Frame", "project", "read_frame", "read_rig", "street_rig", "street_scene"]
