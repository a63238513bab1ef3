"""The model for a new record. Only `sample_inputs` and the first four fields of `OP` are required."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import (
    CheckCase,
    Copies,
    CudaWork,
    ErrorInput,
    Example,
    Extremes,
    OpInfo,
    RigBenchmark,
)
from driveops_testing.workloads.frustums import bevfusion_sizes
from driveops_testing.workloads.variants import OF_FEATURES, batch
from driveops_testing.workloads.workload import Workload


def sample_inputs(rows: int, channels: int, batch: int, depth: int, height: int, width: int) -> Arguments:
    # About one row in six lies just outside the grid on some axis.
    coords = (torch.rand(rows, 4) * 1.04 - 0.02) * torch.tensor([height, width, depth, batch])
    return {
        "feats": torch.randn(rows, channels, dtype=torch.float64),
        "coords": coords.floor().long(),
        "grid_size": (batch, depth, height, width),
    }


def extremes(n: int) -> Extremes:
    coords = F.pad(torch.randint(n, (4 * n * n, 2)), (0, 2))
    usual = {"feats": torch.randn(len(coords), 16), "coords": coords, "grid_size": (1, 1, n, n)}
    return Extremes(usual, {"all equal": {"coords": 0 * coords}}, ("feats",))


EXAMPLES = [
    Example(
        "columns are h, w, d and b",
        {
            "feats": torch.tensor([[1.0], [2], [3], [4], [5]]),
            "coords": torch.tensor([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [2, 0, 0, 0]]),
            "grid_size": (2, 2, 2, 2),
        },
        result=torch.tensor([[0.0, 2, 1, 0, 3, 0, 0, 0], [4, 0, 0, 0, 0, 0, 0, 0]]).view(2, 1, 2, 2, 2),
        gradients={"feats": torch.tensor([[1.0], [1], [1], [1], [0]])},  # the last row is outside
    ),
    Example(
        "rows of one cell are summed",
        {
            "feats": torch.tensor([[1.0, 2], [10, 20]]),
            "coords": torch.tensor([[0, 2, 0, 0]] * 2),
            "grid_size": (1, 1, 1, 3),
        },
        result=torch.tensor([[0.0, 0, 11], [0, 0, 22]]).view(1, 2, 1, 1, 3),
    ),
]

ERROR_INPUTS = [
    ErrorInput({"coords": torch.zeros(189, 4).long()}, r"coords must be \[N=190, 4\], got \[189, 4\]"),
    ErrorInput({"coords": torch.zeros(190, 3).long()}, r"coords must be \[N=190, 4\], got \[190, 3\]"),
    ErrorInput({"grid_size": (3, 5, 7)}, r"grid_size must be 4 integers, each at least 0, got \[3, 5, 7\]"),
    ErrorInput(
        {"grid_size": (2, 3, -5, 7)}, r"grid_size must be 4 integers, each at least 0, got \[2, 3, -5, 7\]"
    ),
    ErrorInput({"grid_size": (2**20,) * 4}, "grid_size must be small enough"),
]


# BEVFusion's volume around the vehicle, in metres.
_LOW, _EXTENT = (-54.0, -54.0, -10.0), (108.0, 108.0, 20.0)


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """BEVFusion's: the points of its frustums that fall in the grid. The torch peer is `index_add_`."""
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


OP = OpInfo(
    "bev_pool",
    sample_inputs,
    sizes={"rows": 190, "channels": 6, "batch": 2, "depth": 3, "height": 5, "width": 7},
    large_sizes={"rows": 60000, "channels": 40, "batch": 1, "depth": 2, "height": 50, "width": 70},
    variables=("feats",),
    supports_gradgrad=True,
    atomics=True,
    cuda_work={
        "forward": CudaWork(launches=3, fills=1, scratch_bytes=7480),
        "backward": CudaWork(launches=2, scratch_bytes=6720),
        "deterministic forward": CudaWork(launches=5, cub_calls=1, scratch_bytes=5745),
    },
    examples=EXAMPLES,
    error_inputs=ERROR_INPUTS,
    check_cases=[
        CheckCase({"rows": rows, "channels": count, "depth": 1, "height": 3, "width": 4})
        for rows, count in ((4000, 3), (3000, 20))
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={0: 0, 1: 0}, result="summed"),
    benchmark=RigBenchmark(("model", "batch-8", *OF_FEATURES, "small"), workload),
)
