# ruff: noqa: N803  (B, D, H and W are mx_driving's keywords)
"""mx_driving's aggregation, rotated RoI align, BEV pooling and 3-D grid sampling."""

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, indices, integer, integers, real


def deformable_aggregation(
    mc_ms_feat: Tensor,
    spatial_shape: Tensor,
    scale_start_index: Tensor,
    sampling_location: Tensor,
    weights: Tensor,
) -> Tensor:
    """`driveops.deformable_aggregation`, with tables of any dtype.

    It takes any group count that divides the channels. A NaN location adds nothing, and a table that points
    outside the features raises.
    """
    return driveops.deformable_aggregation(
        mc_ms_feat, indices(spatial_shape), indices(scale_start_index), sampling_location, weights
    )


npu_deformable_aggregation = deformable_aggregation


def roi_align_rotated(
    feature_map: Tensor,
    rois: Tensor,
    spatial_scale: Number,
    sampling_ratio: Number,
    pooled_height: Number,
    pooled_width: Number,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """`driveops.roi_align_rotated`, with the output size after the scale and the ratio.

    A RoI that is not finite or names an image outside the batch raises.
    """
    height, width = integers(pooled_height, pooled_width)
    # Callers match on "can not be zero". A traced size may have no value yet; the kernel checks it then.
    if not torch.compiler.is_compiling() and (height == 0 or width == 0):
        raise ValueError(
            f"roi_align_rotated: pooled_height and pooled_width can not be zero, got {height} and {width}"
        )
    options = real(spatial_scale), integer(sampling_ratio), bool(aligned), bool(clockwise)
    return driveops.roi_align_rotated(feature_map, rois, (height, width), *options)


def bev_pool(feat: Tensor, geom_feat: Tensor, B: Number, D: Number, H: Number, W: Number) -> Tensor:
    """`driveops.bev_pool`, with the grid as four numbers. Returns `[B, C, D, H, W]`.

    Rows outside the grid are dropped. Half types are summed in float32.
    """
    return driveops.bev_pool(feat, indices(geom_feat), integers(B, D, H, W))


def grid_sampler3d_v1(
    features: Tensor,
    grid: Tensor,
    interpolation: str = "bilinear",
    padding: str = "zeros",
    align: bool = True,
) -> Tensor:
    """`driveops.grid_sample_3d`, but with corners aligned by default.

    Gradients follow the mode and the padding; the original's are always those of bilinear with zeros.
    """
    return driveops.grid_sample_3d(features, grid, interpolation, padding, bool(align))


class AdsDeformableAggregation:
    apply = staticmethod(deformable_aggregation)


class RoIAlignRotatedFunction:
    apply = staticmethod(roi_align_rotated)


class GridSamplerFunction:
    apply = staticmethod(grid_sampler3d_v1)


class BEVPool:
    """`apply(feat, geom_feat, ranks, B, D, H, W)` returns `[B, D, H, W, C]`, and does not read `ranks`."""

    @staticmethod
    def apply(
        feat: Tensor, geom_feat: Tensor, ranks: Tensor, B: Number, D: Number, H: Number, W: Number
    ) -> Tensor:
        """`ranks` numbers each row's cell, which `geom_feat` already tells."""
        return bev_pool(feat, geom_feat, B, D, H, W).movedim(1, -1).contiguous()
