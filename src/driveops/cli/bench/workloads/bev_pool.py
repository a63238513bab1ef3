from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.frames import Camera

VARIANTS = ("model", "small")  # rows of features are always channels last

# BEVFusion's volume around the vehicle, in metres.
_LOW, _EXTENT = (-54.0, -54.0, -10.0), (108.0, 108.0, 20.0)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    frustum, num_channels, side = ((8, 3, 8), 16, 32) if variant == "small" else ((118, 32, 88), 80, 360)
    points = torch.cat([_frustum_points(camera, *frustum) for camera in rig])
    sizes = torch.tensor([side, side, 1])
    cells = ((points - torch.tensor(_LOW)) / torch.tensor(_EXTENT) * sizes).floor().long()
    cells = cells[((cells >= 0) & (cells < sizes)).all(dim=1)]  # the composition cannot drop rows
    coords = torch.cat([cells, torch.zeros_like(cells[:, :1])], dim=1)
    grid_size = batch_size, depth, height, width = 1, 1, side, side

    def composition(feats: Tensor, coords: Tensor) -> Tensor:
        h, w, d, b = coords.unbind(dim=1)
        rows = feats.new_zeros(batch_size * depth * height * width, num_channels)
        rows.index_add_(0, ((b * depth + d) * height + h) * width + w, feats)
        return rows.view(*grid_size, num_channels).permute(0, 4, 1, 2, 3).contiguous()

    return Workload(
        f"{len(coords):,} points, C {num_channels}, {side}x{side} cells",
        (torch.randn(len(coords), num_channels, requires_grad=True), coords),
        lambda feats, coords: driveops.bev_pool(feats, coords, grid_size),
        composition,
        operations=len(coords) * num_channels,
    )


def _frustum_points(camera: Camera, num_depths: int, height: int, width: int) -> Tensor:
    """`[depths * height * width, 3]` in the LiDAR frame: each pixel of a feature map, from 1 m to 60 m."""
    depth, v, u = torch.meshgrid(
        torch.linspace(1, 59.5, num_depths),
        torch.linspace(0, camera.height - 1, height),
        torch.linspace(0, camera.width - 1, width),
        indexing="ij",
    )
    pixels = torch.stack([u * depth, v * depth, depth], dim=-1).view(-1, 3).double()
    in_camera = pixels @ camera.cam2img.inverse().T
    return (in_camera - camera.lidar2cam[:3, 3]) @ camera.lidar2cam[:3, :3]
