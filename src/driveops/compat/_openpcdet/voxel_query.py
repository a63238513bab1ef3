"""Voxel R-CNN's search, in OpenPCDet's `pointnet2_stack_cuda`."""

from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integer, integers, real, require_shape
from driveops.compat._common.buffers import fill

__all__ = ["voxel_query_wrapper"]


def voxel_query_wrapper(
    m: Number,
    depth: Number,
    height: Number,
    width: Number,
    nsample: Number,
    radius: Number,
    z_range: Number,
    y_range: Number,
    x_range: Number,
    new_xyz: Tensor,
    xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    idx: Tensor,
) -> None:
    """Natively `voxel_query`. A query without neighbours is -1 and then zeros.

    A point or query that is not finite has no neighbours. A batch index or a row that is out of range is an
    error on the CPU.
    """
    name = "voxel_query_wrapper"
    require_shape(name, "new_xyz", new_xyz, integer(m), 3)
    require_shape(
        name, "point_indices", point_indices, point_indices.shape[0], *integers(depth, height, width)
    )
    query_range = integers(z_range, y_range, x_range)
    found = driveops.voxel_query(
        xyz, new_xyz, new_coords, point_indices, query_range, real(radius), integer(nsample)
    )
    fill(name, idx=(idx, found))
    idx[:, 1:].clamp_(min=0)
