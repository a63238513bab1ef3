from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.variants import OF_FEATURES, batch
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._frustums import bevfusion_sizes
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-8",
    *OF_FEATURES,
    "small",
)

# BEVFusion's volume around the vehicle, in metres.
_LOW, _EXTENT = (-54.0, -54.0, -10.0), (108.0, 108.0, 20.0)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    num_channels, *frustum, side = bevfusion_sizes(variant)
    batch_size = batch(variant, 1)
    points = torch.cat([_frustum_points(camera, *frustum) for camera in rig])
    sizes = torch.tensor([side, side, 1])
    cells = ((points - torch.tensor(_LOW)) / torch.tensor(_EXTENT) * sizes).floor().long()
    cells = cells[((cells >= 0) & (cells < sizes)).all(dim=1)]  # the composition cannot drop rows
    coords = torch.cat([F.pad(cells, (0, 1), value=sample) for sample in range(batch_size)])
    grid_size = _, depth, height, width = batch_size, 1, side, side

    def composition(feats: Tensor, coords: Tensor) -> Tensor:
        h, w, d, b = coords.unbind(dim=1)
        rows = feats.new_zeros(batch_size * depth * height * width, num_channels)
        rows.index_add_(0, ((b * depth + d) * height + h) * width + w, feats)
        return rows.view(*grid_size, num_channels).permute(0, 4, 1, 2, 3).contiguous()

    return Workload(
        f"{len(coords):,} points, C {num_channels}, {batch_size}x{side}x{side} cells",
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
