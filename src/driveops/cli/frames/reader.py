"""Reads a frame from a folder. docs/formats.md describes the format."""

import math
from pathlib import Path

import torch
from torch import Tensor

from driveops.cli.frames.calibration import read_camera
from driveops.cli.frames.camera import Camera
from driveops.cli.frames.frame import Frame
from driveops.cli.frames.image import read_image
from driveops.cli.frames.manifest import Entry, read_manifest
from driveops.cli.frames.sweep import read_sweep
from driveops.cli.frames.text import printable

_GREATEST_SHORT_SIDE, _FARTHEST_NEAREST_BOX = 15.0, 300.0  # metres


def read_frame(folder: str | Path) -> Frame:
    """Read the frame in `folder`, without its non-finite points. A faulty frame raises ValueError."""
    manifest = read_manifest(folder)
    cameras, images = _read_cameras(manifest["cameras"])
    annotations = manifest.optional_list("boxes")
    return Frame(
        points=read_sweep(manifest["lidar"]),
        cameras=cameras,
        images=images,
        boxes=_read_boxes([annotation["box"] for annotation in annotations]),
        labels=[printable(annotation["label"].text()) for annotation in annotations],
    )


def read_rig(folder: str | Path) -> list[Camera]:
    """Read only the cameras of the frame in `folder`. Their sizes are those of its images."""
    cameras, _ = _read_cameras(read_manifest(folder)["cameras"])
    return cameras


def _read_cameras(listing: Entry) -> tuple[list[Camera], list[Tensor]]:
    entries = listing.elements()
    if not entries:
        raise listing.error("must list at least one camera")
    images = [read_image(entry["image"]) for entry in entries]
    cameras = [
        read_camera(entry, width=image.shape[2], height=image.shape[1])
        for entry, image in zip(entries, images, strict=True)
    ]
    return cameras, images


def _read_boxes(entries: list[Entry]) -> Tensor:
    boxes = [entry.numbers((7,)).tolist() for entry in entries]
    units = "it must be in metres, not millimetres or centimetres"
    distances = {}
    for index, (x, y, z, *sides, yaw) in enumerate(boxes):
        if min(sides) > _GREATEST_SHORT_SIDE:
            raise entries[index].error(f"has the sides {sides}; {units}")
        if abs(yaw) > 4 * math.pi:
            raise entries[index].error(f"has the yaw {yaw:g}; it must be in radians, not degrees")
        if min(sides) > 0:  # KITTI puts what is to be ignored far away, with sides of -1
            distances[index] = math.hypot(x, y, z)
    if distances and min(distances.values()) > _FARTHEST_NEAREST_BOX:
        nearest = min(distances, key=distances.__getitem__)
        raise entries[nearest].error(
            f"is the nearest box, {distances[nearest]:.4g} from the origin; {units}, and in the LiDAR's frame"
        )
    return torch.tensor(boxes, dtype=torch.float32).reshape(-1, 7)
