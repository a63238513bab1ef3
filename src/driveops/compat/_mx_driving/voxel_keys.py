"""mx_driving's keys, which hold a cell in 30 bits: 11 for x, 11 for y and 8 for z. A negative one is none."""

from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import reals, require_axes
from driveops.interop import needs_float64

_NUM_CELLS = (2048, 2048, 256)  # along x, y and z


def _as_integers(operator: str, voxels: Tensor) -> Tensor:
    require_axes(operator, voxels=(voxels, "N"))
    if voxels.dtype not in (torch.int32, torch.float32):
        raise ValueError(f"{operator}: voxels must be int32, or its bits as float32, got {voxels.dtype}")
    return voxels.view(torch.int32)


def cell_numbers(cells: Tensor) -> Tensor:
    """`cells` as numbers, where float32 may be numbers already or, as in the original, the bits of int32.

    The two cannot be confused: the bits of a cell below 2^29 are a float below 1e-19, and those of a negative
    cell are negative or NaN, so in no voxel either way.
    """
    if cells.dtype != torch.float32:
        return cells
    bits = cells.detach().view(torch.int32)
    return bits.double().where((bits > 0) & (bits < 2**29), cells.detach())


@needs_float64
def point_to_voxel(
    points: Tensor, voxel_sizes: Sequence[float], coor_ranges: Sequence[float], layout: str, /
) -> Tensor:
    """`[N]` int32 for rows that start with x, y and z; -1 outside the grid.

    Without `voxel_sizes` the rows are cells, and without `coor_ranges` the grid is all that a key holds.

    The key is `x * 2**19 + y * 2**8 + z` for the layout "XYZ", and else `z * 2**22 + y * 2**11 + x`. It holds
    2048 x 2048 x 256 cells: empty lists mean that grid with cells of size 1, and a larger grid raises.
    """
    require_axes("point_to_voxel", points=(points, "N, F"))
    size, extent = reals(voxel_sizes) or (1, 1, 1), reals(coor_ranges) or (0, 0, 0, *_NUM_CELLS)
    rows = points if len(voxel_sizes) else cell_numbers(points)
    positions = rows if rows.is_floating_point() else rows.float()
    _, z, y, x = driveops.voxel_coords(positions, size, extent).unbind(dim=1)
    grid = tuple(int((extent[axis + 3] - extent[axis]) / size[axis] + 0.5) for axis in range(3))
    if any(count > maximum for count, maximum in zip(grid, _NUM_CELLS, strict=True)):
        raise ValueError(f"point_to_voxel: coor_ranges must be of at most {_NUM_CELLS} cells, got {grid}")
    keys = x * 2**19 + y * 2**8 + z if layout == "XYZ" else z * 2**22 + y * 2**11 + x
    return keys.clamp(min=-1)


def voxel_to_point(
    voxels: Tensor, voxel_sizes: Sequence[float], coor_ranges: Sequence[float], layout: str, /
) -> Tensor:
    """`[N, 3]` int32 cells, with the axes in the order of `layout`. The two lists are not read.

    A negative key gives -1. A key may also come as the bits of a float32.
    """
    keys = _as_integers("voxel_to_point", voxels)
    last_bits = 8 if layout == "XYZ" else 11
    cells = keys >> (last_bits + 11), (keys >> last_bits) % 2**11, keys % 2**last_bits
    return torch.stack(cells, dim=1).where(keys[:, None] >= 0, -1)


def unique_voxel(voxels: Tensor) -> tuple[int, Tensor, Tensor, Tensor, Tensor]:
    """V, the distinct keys, their starts once sorted, the stable order, and where each first occurs.

    Negative keys are left out. A key may also come as the bits of a float32. It waits for a GPU.
    """
    keys, order = _as_integers("unique_voxel", voxels).sort(stable=True)
    starts_run = keys >= 0
    starts_run[1:] &= keys[1:] != keys[:-1]
    starts = starts_run.nonzero()[:, 0]
    return starts.shape[0], keys[starts], starts.int(), order.int(), order[starts].int()


class UniqueVoxelFunction:
    apply = staticmethod(unique_voxel)
