"""mx_driving's depth-weighted and voxel poolings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, indices, integers, require_shape
from driveops.compat._mx_driving.intervals import Intervals


def bev_pool_v2(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    bev_feat_shape: Sequence[Number],
    interval_starts: Tensor,
    interval_lengths: Tensor,
) -> Tensor:
    """`bev_pool_v3` in float32, with each interval of points summed into the cell of its first.

    The backward pass uses the same cells. Intervals that overlap or leave the points raise, or give NaN on
    CUDA.
    """
    intervals = Intervals("bev_pool_v2", interval_starts, interval_lengths, ranks_bev.numel())
    cells = intervals.of_first_row("ranks_bev", ranks_bev)
    weights = intervals.checked(depth.float())
    return bev_pool_v3(weights, feat.float(), ranks_depth, ranks_feat, cells, bev_feat_shape)


def bev_pool_v3(
    depth: Tensor | None,
    feat: Tensor,
    ranks_depth: Tensor | None,
    ranks_feat: Tensor | None,
    ranks_bev: Tensor,
    bev_feat_shape: Sequence[Number],
) -> Tensor:
    """Returns `[B, C, Z, Y, X]`. Without `depth` it is `bev_pool`, and `ranks_bev` holds coordinates.

    Natively `bev_pool_weighted`, with `feat` as rows and `depth` flat. It takes any dtype. A negative cell is
    dropped, and any other rank outside raises. Repeated `ranks_depth` add up in the gradient.
    """
    if len(bev_feat_shape) != 5:
        raise ValueError(f"bev_pool_v3: bev_feat_shape must be (B, Z, Y, X, C), got {bev_feat_shape}")
    grid_size, rows = integers(*bev_feat_shape[:4]), feat.flatten(0, -2)
    if depth is None:
        return driveops.bev_pool(rows, indices(ranks_bev), grid_size)
    if ranks_depth is None or ranks_feat is None:
        raise ValueError("bev_pool_v3: ranks_depth and ranks_feat must be tensors if depth is, got None")
    points = indices(ranks_feat), indices(ranks_depth), indices(ranks_bev)
    return driveops.bev_pool_weighted(rows, depth.flatten(), *points, grid_size)


def npu_voxel_pooling_train(geom_xyz: Tensor, input_features: Tensor, voxel_num: Sequence[Number]) -> Tensor:
    """Returns `[B, C, Y, X]`. `voxel_num` is (X, Y, Z); z only decides whether a point counts.

    Natively `bev_pool`. The result is contiguous.
    """
    name = "npu_voxel_pooling_train"
    if geom_xyz.dim() < 3 or geom_xyz.shape[-1] != 3:
        raise ValueError(f"{name}: geom_xyz must be [B, ..., 3], got {list(geom_xyz.shape)}")
    x, y, z = indices(geom_xyz).flatten(1, -2).unbind(dim=2)
    features = input_features.flatten(1, -2)
    require_shape(name, "input_features", features, *x.shape, features.shape[-1])
    width, height, depth = integers(*voxel_num)
    layer = ((z >= 0) & (z < depth)).to(z.dtype) - 1
    batch = torch.arange(x.shape[0], dtype=x.dtype, device=x.device)[:, None].expand_as(x)
    coords = torch.stack([y, x, layer, batch], dim=2).flatten(0, 1)
    return driveops.bev_pool(features.flatten(0, 1), coords, (x.shape[0], 1, height, width))[:, :, 0]


class BEVPoolV2:
    """`apply` returns `[B, Z, Y, X, C]`."""

    @staticmethod
    def apply(*arguments: Any) -> Tensor:
        return bev_pool_v2(*arguments).movedim(1, -1).contiguous()


class BEVPoolV3:
    """`apply` returns `[B, Z, Y, X, C]`."""

    @staticmethod
    def apply(*arguments: Any) -> Tensor:
        return bev_pool_v3(*arguments).movedim(1, -1).contiguous()


class AdsVoxelPoolingFunction:
    apply = staticmethod(npu_voxel_pooling_train)
