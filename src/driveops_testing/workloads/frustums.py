"""The rig as the lift-splat operators take it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.cli.frames import Camera
from driveops_testing.workloads.variants import batch, channels

_IMAGE_SIZE = 256, 704


@dataclass(frozen=True)
class Frustums:
    feats: Tensor
    depth: Tensor
    calibration: tuple[Tensor, Tensor, Tensor]  # depth bins, intrinsics and camera to ego
    settings: dict[str, Any]  # the keywords of `lift_splat`

    @classmethod
    def of(cls, rig: Sequence[Camera], batch_size: int, sizes: Sequence[int], side: int) -> "Frustums":
        """`sizes` are C, D, H and W. Each image is scaled to the input's width, and its sky is cut off."""
        num_channels, num_depths, *featmap_size = sizes
        intrinsics = torch.stack([_into_input(camera) @ camera.cam2img for camera in rig])
        poses = torch.stack([camera.lidar2cam.inverse() for camera in rig])
        return cls(
            torch.randn(batch_size, len(rig), num_channels, *featmap_size, requires_grad=True),
            torch.randn(batch_size, len(rig), num_depths, *featmap_size).softmax(dim=2).requires_grad_(),
            (
                1 + torch.arange(num_depths) * (59 / num_depths),
                intrinsics.float().repeat(batch_size, 1, 1, 1),
                poses.float().repeat(batch_size, 1, 1, 1),
            ),
            {
                "image_size": _IMAGE_SIZE,
                "point_range": (-54.0, -54.0, -10.0, 54.0, 54.0, 10.0),
                "grid_size": (1, side, side),
            },
        )

    @classmethod
    def of_bevfusion(cls, rig: Sequence[Camera], variant: str) -> "Frustums":
        *sizes, side = bevfusion_sizes(variant)
        return cls.of(rig, batch(variant, 1), sizes, side)

    def cells(self) -> Tensor:
        return driveops.frustum_cells(*self.calibration, featmap_size=self.depth.shape[3:], **self.settings)

    def description(self) -> str:
        _, height, width = self.settings["grid_size"]
        return f"depth {list(self.depth.shape)}, C {self.feats.shape[2]}, {height}x{width} cells"

    def operations(self) -> int:
        return int((self.cells() >= 0).sum()) * self.feats.shape[2] * 2

    def outer_product(self, feats: Tensor, depth: Tensor, cells: Tensor) -> Tensor:
        """Points outside go to a spare row, which is cheaper than filtering them out."""
        num_channels, grid_size = feats.shape[2], self.settings["grid_size"]
        points = depth[..., None] * feats.movedim(2, -1).contiguous()[:, :, None]
        rows = feats.new_zeros(len(feats), 1 + grid_size[1] * grid_size[2], num_channels)
        first_rows = 1 + torch.arange(len(feats), device=cells.device)[:, None] * rows.shape[1]
        rows.view(-1, num_channels).index_add_(
            0, (cells.flatten(1) + first_rows).flatten(), points.flatten(0, -2)
        )
        return rows[:, 1:].mT.contiguous().view(len(feats), num_channels, *grid_size)


def bevfusion_sizes(variant: str) -> tuple[int, ...]:
    """C, D, H and W of a frustum, and the grid's side. Eight samples are coarser, for the peers' memory."""
    coarser = {"small": (16, 8, 3, 8, 32), "batch-8": (80, 59, 16, 44, 180)}
    return coarser.get(variant, (channels(variant, 80), 118, 32, 88, 360))


def _into_input(camera: Camera) -> Tensor:
    scale = _IMAGE_SIZE[1] / camera.width
    shift = _IMAGE_SIZE[0] - scale * camera.height
    return torch.tensor([[scale, 0, 0], [0, scale, shift], [0, 0, 1]], dtype=torch.float64)
