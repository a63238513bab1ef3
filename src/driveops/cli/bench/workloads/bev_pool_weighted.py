from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.variants import OF_FEATURES, batch, channels
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._frustums import Frustums
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "batch-1",
    *OF_FEATURES,
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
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
