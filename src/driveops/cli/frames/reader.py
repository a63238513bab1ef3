"""Reads a frame from a folder. docs/demo.md describes the format."""

from pathlib import Path

import torch
from torch import Tensor

from driveops.cli.frames.camera import Camera
from driveops.cli.frames.extra import require_demo_extra
from driveops.cli.frames.frame import Frame
from driveops.cli.frames.manifest import Entry, read_manifest


def read_frame(folder: str | Path) -> Frame:
    """Read the frame in `folder`, without its non-finite points. A faulty frame raises ValueError."""
    manifest = read_manifest(folder)
    cameras, images = _read_cameras(manifest["cameras"])
    annotations = manifest.optional_list("boxes")
    boxes = [annotation["box"].numbers(7).tolist() for annotation in annotations]
    return Frame(
        points=_read_sweep(manifest["lidar"]),
        cameras=cameras,
        images=images,
        boxes=torch.tensor(boxes, dtype=torch.float32).reshape(-1, 7),
        labels=[annotation["label"].text() for annotation in annotations],
    )


def read_rig(folder: str | Path) -> list[Camera]:
    """Read only the cameras of the frame in `folder`. Their sizes are those of its images."""
    cameras, _ = _read_cameras(read_manifest(folder)["cameras"])
    return cameras


def _read_cameras(listing: Entry) -> tuple[list[Camera], list[Tensor]]:
    entries = listing.elements()
    if not entries:
        raise listing.error("must list at least one camera")
    images = [_read_image(entry["image"]) for entry in entries]
    cameras = [
        Camera(
            name=entry["name"].text(),
            cam2img=entry["cam2img"].numbers(3, 3),
            lidar2cam=entry["lidar2cam"].numbers(4, 4),
            width=image.shape[2],
            height=image.shape[1],
        )
        for entry, image in zip(entries, images, strict=True)
    ]
    return cameras, images


def _read_image(entry: Entry) -> Tensor:
    require_demo_extra("numpy", "PIL")
    import numpy as np
    from PIL import Image

    path = entry.path()
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
                raise entry.error(f"names {path}, which has more than 8 bits a channel; save it with 8")
            pixels = np.array(image.convert("RGBA"))
    except OSError as error:
        raise entry.error(f"names {path}, which is not a readable image: {error}") from None
    return torch.from_numpy(pixels)[..., :3].permute(2, 0, 1).contiguous()


def _read_sweep(lidar: Entry) -> Tensor:
    import numpy as np

    entry, columns = lidar["file"], lidar["columns"].integer(minimum=3)
    path = entry.path()
    content = path.read_bytes()
    if len(content) % (4 * columns):
        raise entry.error(
            f"names {path}, whose {len(content)} bytes are not whole rows of {columns} float32 values; "
            "it is truncated, or lidar.columns is wrong"
        )
    rows = np.frombuffer(content, dtype="<f4").reshape(-1, columns)
    points = torch.from_numpy(rows[:, :3].astype(np.float32))
    points = points[points.isfinite().all(dim=1)]
    if len(points) == 0:
        raise entry.error(f"names {path}, which holds no finite point")
    return points
