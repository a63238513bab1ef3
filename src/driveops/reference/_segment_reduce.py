import torch
from torch import Tensor

from driveops._arguments import REDUCTIONS, choice
from driveops.reference._voxelize import voxel_reduce


def segment_reduce(features: Tensor, offsets: Tensor, *, mode: str = "max") -> Tensor:
    choice("segment_reduce", "mode", mode, (*REDUCTIONS, "sum", "min"))
    rows = torch.arange(len(features), device=features.device)
    segments = torch.searchsorted(offsets.long().contiguous(), rows, right=True) - 1
    if mode == "min":
        return -voxel_reduce(-features, segments, len(offsets) - 1)
    return voxel_reduce(features, segments, len(offsets) - 1, mode=mode)
