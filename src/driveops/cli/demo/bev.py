"""The bird's-eye grid and its place in the LiDAR frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from driveops.cli.frames import Camera
from driveops.cli.frames.boxes import stack_xyz, turn

SIDE = 384  # cells
CELL = 0.125  # metres
LAYERS = 4
LAYER_HEIGHT = 0.75  # metres; the ground is in the middle of the lowest layer


@dataclass(frozen=True)
class BevGrid:
    """A square map on which a vehicle faces up. Row j, column i spans [i, i + 1) x [j, j + 1)."""

    position: Tensor  # [3]: the vehicle in the LiDAR frame
    heading: Tensor  # []: its yaw
    anchor: Tensor  # [2]: its pixel (x, y)

    @classmethod
    def around(cls, cameras: Sequence[Camera]) -> "BevGrid":
        """Facing as the first camera does, and shifted towards the side that the cameras see."""
        axes = torch.stack([camera.forward for camera in cameras]).float()
        heading = torch.atan2(axes[0, 1], axes[0, 0])
        seen_side = turn(axes, -heading).mean(dim=0)[[1, 0]]
        return cls(torch.zeros(3), heading, (SIDE / 2 * (1 + 0.9 * seen_side)).round())

    def moved(self, metres: float, degrees: float) -> "BevGrid":
        """The grid after its vehicle drove ahead and then turned right."""
        step = turn(torch.tensor([metres, 0.0, 0.0]), self.heading)
        return BevGrid(self.position + step, self.heading - math.radians(degrees), self.anchor)

    def to_pixels(self, points: Tensor) -> Tensor:
        """`points` [..., 3] on the map, as (x, y) [..., 2]."""
        return self.anchor - turn(points - self.position, -self.heading)[..., [1, 0]] / CELL

    def cell_centres(self) -> Tensor:
        """[SIDE, SIDE, 3] in the LiDAR frame, at z = 0."""
        ahead, left = ((anchor - torch.arange(SIDE) - 0.5) * CELL for anchor in self.anchor.flip(0))
        offsets = stack_xyz(ahead[:, None], left, torch.zeros(()))
        return turn(offsets, self.heading) + self.position


def from_above(volume: Tensor) -> Tensor:
    """Lay the layers of `volume` [4, LAYERS, H, W] over one another. Both are RGBA times alpha."""
    view, *upper_layers = volume.unbind(dim=1)
    for layer in upper_layers:
        view = layer + (1 - layer[3]) * view
    return view
