"""Renders the generated street for the cameras and the LiDAR of `street_rig`."""

import math

import torch
from torch import Tensor

from driveops.cli.frames.boxes import to_box_axes
from driveops.cli.frames.camera import Camera
from driveops.cli.frames.frame import Frame
from driveops.cli.frames.raycast import NOTHING, Rays, cast
from driveops.cli.frames.rig import LIDAR_HEIGHT, street_rig
from driveops.cli.frames.scenery import ROAD_USERS, Box, street_solids

_LIDAR_RANGE = 70.0  # metres
_LIDAR_ELEVATIONS = (-28.0, 6.0)  # degrees
_LIDAR_BEAMS, _LIDAR_STEPS = 64, 1024
_FACE_LIGHT = (0.78, 0.9, 1.0)  # brightness of a solid's ends, sides and top
_HORIZON, _ZENITH = (214.0, 230.0, 244.0), (110.0, 164.0, 226.0)


def street_scene() -> Frame:
    """A street with a junction, vehicles and pedestrians. Every call returns the same frame."""
    solids = street_solids()
    shapes = _in_lidar_frame([solid.box for solid in solids])
    colours = torch.tensor([solid.colour for solid in solids], dtype=torch.float32)
    cameras = street_rig()
    return Frame(
        points=_scan(shapes),
        cameras=cameras,
        images=[_photograph(camera, shapes, colours) for camera in cameras],
        boxes=_in_lidar_frame([user.box for user in ROAD_USERS]),
        labels=[user.label for user in ROAD_USERS],
    )


def _in_lidar_frame(boxes: list[Box]) -> Tensor:
    return torch.tensor(boxes) - torch.tensor([0, 0, LIDAR_HEIGHT, 0, 0, 0, 0])


def _scan(shapes: Tensor) -> Tensor:
    azimuths = (torch.arange(_LIDAR_STEPS) + 0.5) * (math.tau / _LIDAR_STEPS)
    bearings = torch.stack([azimuths.cos(), azimuths.sin(), torch.zeros(_LIDAR_STEPS)], dim=1)
    slopes = torch.linspace(*_LIDAR_ELEVATIONS, _LIDAR_BEAMS).deg2rad().tan()
    hit, points = cast(Rays(torch.zeros(3), bearings, slopes), shapes)
    return points[(hit != NOTHING) & (points.norm(dim=-1) < _LIDAR_RANGE)]


def _photograph(camera: Camera, shapes: Tensor, colours: Tensor) -> Tensor:
    rays = _pixel_rays(camera)
    hit, points = cast(rays, shapes)
    struck = shapes[hit]
    # A point lies on the face that it is least far inside of.
    face = (to_box_axes(points, struck).abs() - struck[..., 3:6] / 2).argmax(dim=-1)
    lit = colours[hit] * torch.tensor(_FACE_LIGHT)[face, None]
    sky = torch.tensor(_HORIZON).lerp(torch.tensor(_ZENITH), (2 * rays.slopes).clamp(0, 1)[:, None, None])
    image = torch.where(hit[..., None] == NOTHING, sky, lit)
    return image.round().to(torch.uint8).permute(2, 0, 1).contiguous()


def _pixel_rays(camera: Camera) -> Rays:
    """The rays through the pixel centres of a level camera."""
    (focal_x, _, centre_x), (_, focal_y, centre_y), _ = camera.cam2img.tolist()
    rightward = (torch.arange(camera.width) + 0.5 - centre_x) / focal_x
    downward = (torch.arange(camera.height) + 0.5 - centre_y) / focal_y
    bearings = camera.forward + rightward[:, None] * camera.lidar2cam[0, :3]
    return Rays(camera.position.float(), bearings.float(), -downward)
