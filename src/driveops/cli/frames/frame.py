"""What the sensors saw at one instant, with its annotations."""

from dataclasses import dataclass

from torch import Tensor

from driveops.cli.frames.camera import Camera


@dataclass(frozen=True, eq=False)
class Frame:
    """Positions are in metres in the LiDAR frame, whose z axis points up."""

    points: Tensor  # [N, 3] float32, all finite
    cameras: list[Camera]
    images: list[Tensor]  # one a camera: [3, height, width] uint8, RGB
    boxes: Tensor  # [n, 7] float32: centre x, y, z, length, width, height, yaw (radians from x towards y)
    labels: list[str]  # one a box
