"""The reduction of points into sorted voxels, which mmcv and mx_driving define alike."""

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.compat._common.arguments import indices, require_axes, require_choice
from driveops.compat._common.content import required
from driveops.compat._tracing import is_exporting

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


def _sort_cells(coors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct rows without a negative, each row's place among them or -1, and their counts."""
    is_kept = (coors >= 0).all(dim=1)
    cells = coors[is_kept]
    _, ranks, counts = _lexicographic_keys(indices(cells)).unique(return_inverse=True, return_counts=True)
    voxel_coors = cells.new_empty(len(counts), cells.shape[1]).index_put_((ranks,), cells)
    voxel_of_point = torch.full_like(is_kept, -1, dtype=torch.int32).masked_scatter_(is_kept, ranks.int())
    return voxel_coors, voxel_of_point, counts


def _sort_cells_in_graph(operator: str, coors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same, without reading a value. With one more row to drop, the first key is always the dropped."""
    cells = F.pad(indices(coors).long(), (0, 0, 0, 1), value=-1)
    is_kept = (cells >= 0).all(dim=1)
    sizes = cells.where(is_kept[:, None], 0).amax(dim=0) + 1
    sizes = required(
        sizes, sizes.double().prod() > 2.0**62, f"{operator}: coors must span at most 2^62 cells"
    )
    keys = cells[:, 0]
    for axis in range(1, cells.shape[1]):
        keys = keys * sizes[axis] + cells[:, axis]
    _, ranks, counts = keys.where(is_kept, -1).unique(return_inverse=True, return_counts=True)
    distinct = cells.new_zeros(counts.shape[0], cells.shape[1]).index_put((ranks,), cells)
    voxels = torch.arange(counts.shape[0] - 1, device=coors.device) + 1
    return distinct[voxels].to(coors.dtype), ranks[:-1].int() - 1, counts[voxels]


def scatter_into_voxels(operator: str, feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    """The features and cells of the sorted voxels, then in int32 each point's voxel and each voxel's count.

    A point with a negative coordinate has the voxel -1.
    """
    require_axes(operator, feats=(feats, "N, C"), coors=(coors, "N, D"))
    require_choice(operator, "reduce_type", reduce_type, REDUCTIONS)
    cells, voxel_of_point, counts = (
        _sort_cells_in_graph(operator, coors) if is_exporting() else _sort_cells(coors)
    )
    voxel_feats = driveops.voxel_reduce(feats, voxel_of_point, counts.shape[0], mode=reduce_type)
    return [voxel_feats, cells, voxel_of_point, counts.int()]
