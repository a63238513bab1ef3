import torch
from torch import Tensor

from driveops._operator import define_operator


def linear_assignment(cost: Tensor, counts: Tensor | None = None) -> Tensor:
    """Hungarian matching: the cheapest one-to-one assignment of rows to columns, for each matrix of a batch.

    Each matrix gets as many pairs as its shorter side has items. They are the pairs of SciPy's
    `linear_sum_assignment`, ties included, on every device. Sums are in float64. The call does not
    synchronize with a GPU. A matrix of n by m, with n <= m, takes time from n * m to n * n * m.

    A matrix is refused if it holds NaN or `-inf`, if each assignment has a forbidden pair, if it needs sums
    beyond 1e300, or if its count is not from 0 to C. On the CPU that raises `ValueError`. On CUDA all the
    rows of that matrix get -2.

    Args:
        cost: `[B, R, C]`, such as queries by boxes. `inf` forbids a pair. The shorter of R and C is at most
            4,096, and the longer at most 32,768.
        counts: `[B]`, int32 or int64. Matrix `b` is `cost[b, :, :counts[b]]`, and the other columns may hold
            anything. By default all columns count.

    Returns:
        `[B, R]` int64: each row's column, or -1 if it has none.

    Example:
        >>> cost = torch.tensor([[[1.0, 2], [1, 9], [5, 5]], [[3, 0], [2, 0], [4, 0]]])
        >>> linear_assignment(cost, counts=torch.tensor([2, 1])).tolist()
        [[1, 0, -1], [-1, 0, -1]]
    """
    columns: Tensor = _op(cost, counts)
    return columns


def _fake(cost: Tensor, counts: Tensor | None) -> Tensor:
    return cost.new_empty(cost.shape[:2], dtype=torch.int64)


_op = define_operator("linear_assignment(Tensor cost, Tensor? counts) -> Tensor", _fake)
