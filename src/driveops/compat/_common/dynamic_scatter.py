"""The reduction of points into sorted voxels, which mmcv and mx_driving define alike."""

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import indices, require_axes, require_choice

REDUCTIONS = ("max", "mean", "sum")


def _lexicographic_keys(cells: Tensor) -> Tensor:
    """One int64 for each row of non-negative integers, in the rows' order. Far cheaper to sort than rows."""
    keys, num_keys = cells.new_zeros(len(cells), dtype=torch.int64), 1
    if len(cells) == 0:
        return keys
    for column, maximum in zip(cells.unbind(dim=1), cells.amax(dim=0).tolist(), strict=True):
        if maximum >= 2**31:
            raise ValueError(f"dynamic_scatter: coors must be below 2^31, got {maximum}")
        if num_keys * (maximum + 1) > 2**63:  # the keys' ranks have the same order, in fewer bits
            keys, num_keys = keys.unique(return_inverse=True)[1], len(keys)
        keys, num_keys = keys * (maximum + 1) + column, num_keys * (maximum + 1)
    return keys


def scatter_into_voxels(operator: str, feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    """The features and cells of the sorted voxels, then in int32 each point's voxel and each voxel's count.

    A point with a negative coordinate has the voxel -1.
    """
    require_axes(operator, feats=(feats, "N, C"), coors=(coors, "N, D"))
    require_choice(operator, "reduce_type", reduce_type, REDUCTIONS)
    is_kept = (coors >= 0).all(dim=1)
    cells = coors[is_kept]
    _, ranks, counts = _lexicographic_keys(indices(cells)).unique(return_inverse=True, return_counts=True)
    voxel_coors = cells.new_empty(len(counts), cells.shape[1]).index_put_((ranks,), cells)
    voxel_of_point = torch.full_like(is_kept, -1, dtype=torch.int32).masked_scatter_(is_kept, ranks.int())
    voxel_feats = driveops.voxel_reduce(feats, voxel_of_point, len(counts), mode=reduce_type)
    return [voxel_feats, voxel_coors, voxel_of_point, counts.int()]
