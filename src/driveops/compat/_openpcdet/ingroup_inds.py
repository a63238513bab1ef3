"""OpenPCDet's `ingroup_inds_cuda`, with which DSVT numbers the voxels of each window."""

from torch import Tensor

import driveops
from driveops.compat._common.buffers import fill

__all__ = ["forward"]


def forward(group_inds: Tensor, out_inds: Tensor) -> None:
    """Natively `rank_in_group`. Members are numbered in index order, where the original's order varies."""
    fill("ingroup_inds_cuda.forward", out_inds=(out_inds, driveops.rank_in_group(group_inds)))
