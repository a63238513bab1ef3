"""Pinhole cameras and projection into them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

MIN_DEPTH = 1e-5  # metres; the floor that Sparse4D divides by


@dataclass(frozen=True, eq=False)
class Camera:
    """One camera's calibration. Its axes are x right, y down and z forward."""

    name: str
    cam2img: Tensor  # [3, 3] float64, pixels
    lidar2cam: Tensor  # [4, 4] float64, metres
    width: int
    height: int

    @property
    def position(self) -> Tensor:
        """The optical centre in the LiDAR frame, [3]."""
        return -self.lidar2cam[:3, :3].T @ self.lidar2cam[:3, 3]

    @property
    def forward(self) -> Tensor:
        """The optical axis in the LiDAR frame, [3]."""
        return self.lidar2cam[2, :3]


def project(cameras: Sequence[Camera], points: Tensor) -> tuple[Tensor, Tensor]:
    """Project LiDAR-frame `points` [..., 3] into K cameras, in the dtype of `points`.

    Returns `uv` [..., K, 2], as fractions of each image's width and height, and the signed `depth` [..., K]
    in metres. The division floors depth at `MIN_DEPTH`, so points behind a camera land far off its image.
    """
    matrices = torch.stack([camera.cam2img @ camera.lidar2cam[:3] for camera in cameras]).to(points)
    sizes = points.new_tensor([[camera.width, camera.height] for camera in cameras])
    projected = torch.einsum("kij,...j->...ki", matrices[..., :3], points) + matrices[..., 3]
    depth = projected[..., 2]
    return projected[..., :2] / depth.clamp(min=MIN_DEPTH)[..., None] / sizes, depth


def in_image(uv: Tensor) -> Tensor:
    """Which of the projections `uv` [..., 2] fall on their image, [...]."""
    return ((uv > 0) & (uv < 1)).all(dim=-1)
