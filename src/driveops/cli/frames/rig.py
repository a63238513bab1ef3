"""The sensors of the generated vehicle. Its LiDAR frame has x forward, y left and z up."""

import math

import torch

from driveops.cli.frames.camera import Camera

LIDAR_HEIGHT = 1.8  # metres above the road
_CAMERA_HEIGHT = 1.6
_RING_RADIUS = 0.5  # metres from the LiDAR to each camera
_IMAGE_WIDTH, _IMAGE_HEIGHT = 800, 450

# Name, yaw and horizontal field of view, in degrees.
_MOUNTS = (
    ("front", 0, 65),
    ("front right", -60, 65),
    ("back right", -120, 65),
    ("back", 180, 90),
    ("back left", 120, 65),
    ("front left", 60, 65),
)


def street_rig() -> list[Camera]:
    """Six level cameras that see all around the vehicle, clockwise from the front."""
    return [_mount(name, math.radians(yaw), math.radians(view)) for name, yaw, view in _MOUNTS]


def _mount(name: str, yaw: float, field_of_view: float) -> Camera:
    focal = _IMAGE_WIDTH / 2 / math.tan(field_of_view / 2)
    cam2img = [[focal, 0, _IMAGE_WIDTH / 2], [0, focal, _IMAGE_HEIGHT / 2], [0, 0, 1]]
    lidar2cam = [
        [math.sin(yaw), -math.cos(yaw), 0, 0],
        [0, 0, -1, _CAMERA_HEIGHT - LIDAR_HEIGHT],
        [math.cos(yaw), math.sin(yaw), 0, -_RING_RADIUS],
        [0, 0, 0, 1],
    ]
    return Camera(
        name,
        cam2img=torch.tensor(cam2img, dtype=torch.float64),
        lidar2cam=torch.tensor(lidar2cam, dtype=torch.float64),
        width=_IMAGE_WIDTH,
        height=_IMAGE_HEIGHT,
    )
