import torch
from torch import Tensor

from driveops._operator import define_operator


def rank_in_group(groups: Tensor) -> Tensor:
    """Each element's number within its group, as DSVT gives the voxels of a window.

    Elements with equal values form a group, and are numbered from 0 in index order on every device. Time and
    scratch memory follow N, whatever the range of the values. The call does not synchronize with a GPU.

    Args:
        groups: `[N]`, int32 or int64, with any values in any order. N is under 2^31 - 1.

    Returns:
        `[N]` int64: how many elements before each one have its value.

    Example:
        >>> rank_in_group(torch.tensor([7, -2, 7, 7, 10**12, -2])).tolist()
        [0, 0, 1, 2, 0, 1]
    """
    ranks: Tensor = _op(groups)
    return ranks


def _fake(groups: Tensor) -> Tensor:
    return groups.new_empty(groups.shape, dtype=torch.int64)


_op = define_operator("rank_in_group(Tensor groups) -> Tensor", _fake)
