"""Tells which rows of coords are on the same site."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.sparse._graph_checks import require_in_graph


def site_keys(coords: Tensor, spatial_shape: Sequence[int]) -> Tensor:
    """`[N]` int64: each row's cell in the flattened batch of grids."""
    keys = coords[:, 0].long()
    for axis, size in enumerate(spatial_shape, start=1):
        keys = keys * size + coords[:, axis]
    return keys


def number_sites(
    coords: Tensor, spatial_shape: Sequence[int], batch_size: int, padded: bool
) -> tuple[Tensor, Tensor]:
    """Numbers the M distinct sites in the order of their first rows. It synchronizes with a GPU.

    Returns:
        first_rows: `[M]` int64, ascending.
        sites: `[N]` int64: each row's site, or -1 for padding.
    """
    grid = [batch_size, *spatial_shape]
    if math.prod(grid) >= 2**63:
        raise ValueError(f"SparseConvTensor: the batch of grids must have under 2^63 cells, got {grid}")
    is_padding = (coords[:, 0] == -1) & padded
    is_inside = ((coords >= 0) & (coords < torch.tensor(grid, device=coords.device))).all(dim=1) | is_padding
    if torch.compiler.is_compiling():
        message = "SparseConvTensor: indices must be within the batch and the grid"
        is_padding = is_padding & require_in_graph(is_inside.all(), message)
    elif not is_inside.all():
        outside = coords[~is_inside][0].tolist()
        raise ValueError(f"SparseConvTensor: indices must be within {grid}, got {outside}")
    rows = torch.arange(coords.shape[0], device=coords.device)
    ranks = torch.unique(site_keys(coords, spatial_shape).where(~is_padding, -1), return_inverse=True)[1]
    first_of_row = rows.scatter_reduce(0, ranks, rows, "amin", include_self=False)[ranks]
    is_first = (first_of_row == rows) & ~is_padding
    return is_first.nonzero()[:, 0], (is_first.cumsum(0) - 1)[first_of_row].where(~is_padding, -1)
