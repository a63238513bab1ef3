from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.frustums import Frustums
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Workload


def sample_inputs(
    points: int, rows: int, bins: int, channels: int, batch: int, depth: int, height: int, width: int
) -> Arguments:
    """Indices repeat, and about one point in six is outside the grid. Without rows or bins, all are."""
    count = batch * depth * height * width
    cells = (torch.rand(points) * 1.2 - 0.2) * count
    return {
        "feats": torch.randn(rows, channels, dtype=torch.float64),
        "depth": torch.randn(bins, dtype=torch.float64),
        "feat_index": torch.randint(max(rows, 1), (points,)),
        "depth_index": torch.randint(max(bins, 1), (points,)),
        "cell_index": cells.floor().long().clamp(max=count - 1)
        if rows and bins
        else torch.full((points,), -1),
        "grid_size": (batch, depth, height, width),
    }


def extremes(n: int) -> Extremes:
    indices = {
        name: torch.randint(n * n, (4 * n * n,)) for name in ("feat_index", "depth_index", "cell_index")
    }
    usual = {
        "feats": torch.randn(n * n, 16),
        "depth": torch.rand(n * n),
        "grid_size": (1, 1, n, n),
        **indices,
    }
    changes = {f"one {name}": {name: 0 * index} for name, index in indices.items()}
    return Extremes(usual, changes, ("feats", "depth"))


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """BEVDet's points: those in the grid, sorted by cell."""
    usual = batch(variant, 8), (channels(variant, 64), 59, 16, 44), 128
    batch_size, sizes, side = (1, (16, 8, 3, 8), 32) if variant == "small" else usual
    frustums = Frustums.of(rig, batch_size, sizes, side)
    cells, num_channels = frustums.cells(), sizes[0]
    depth_index = (cells.flatten() >= 0).nonzero()[:, 0]
    sample, camera, _, y, x = torch.unravel_index(depth_index, cells.shape)
    feat_index = ((sample * len(rig) + camera) * sizes[2] + y) * sizes[3] + x
    cell_index, order = (sample * side * side + cells.flatten()[depth_index]).sort(stable=True)
    grid_size = batch_size, 1, side, side

    def composition(feats: Tensor, depth: Tensor, rows: Tensor, bins: Tensor, cells: Tensor) -> Tensor:
        grid = feats.new_zeros(batch_size * side * side, num_channels)
        grid.index_add_(0, cells, depth.index_select(0, bins)[:, None] * feats.index_select(0, rows))
        return grid.view(*grid_size, num_channels).movedim(-1, 1).contiguous()

    feats = frustums.feats.detach().movedim(2, -1).reshape(-1, num_channels).requires_grad_()
    depth = frustums.depth.detach().flatten().requires_grad_()
    return Workload(
        f"{len(order):,} points, C {num_channels}, {batch_size} grids of {side}x{side} cells",
        (feats, depth, feat_index[order], depth_index[order], cell_index),
        partial(driveops.bev_pool_weighted, grid_size=grid_size),
        composition,
        operations=len(order) * num_channels * 2,
        backward_reads_inputs=True,
    )


OP = OpInfo(
    "bev_pool_weighted",
    sample_inputs,
    sizes={
        "points": 190,
        "rows": 23,
        "bins": 90,
        "channels": 6,
        "batch": 2,
        "depth": 3,
        "height": 5,
        "width": 7,
    },
    large_sizes={
        "points": 8000,
        "rows": 6000,
        "bins": 7000,
        "channels": 40,
        "depth": 1,
        "height": 20,
        "width": 30,
    },
    variables=("feats", "depth"),
    atomics=True,
    cuda_work={
        "forward": CudaWork(launches=3, fills=1, scratch_bytes=9000),
        "backward": CudaWork(launches=5, fills=2, scratch_bytes=9000),
        "deterministic forward": CudaWork(launches=5, cub_calls=1, scratch_bytes=7265),
        "deterministic backward": CudaWork(launches=10, fills=1, cub_calls=2, scratch_bytes=12489),
    },
    atomics_in_both_passes=True,
    check_cases=[
        CheckCase(
            {"points": 900, "rows": 50, "bins": 300, "channels": count, "depth": 1, "height": 3, "width": 4}
        )
        for count in (3, 20)
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={2: 0, 3: 0, 4: 0}, result="summed"),
    benchmark=RigBenchmark(("model", "batch-1", *OF_FEATURES, "small"), workload),
)
