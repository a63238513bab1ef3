import math

import torch
from torch import Tensor


def linear_assignment(cost: Tensor, counts: Tensor | None = None) -> Tensor:
    """Always in float64, and on the host. It raises `ValueError` for a matrix that has no result."""
    result = torch.full(cost.shape[:2], -1)
    for index, matrix in enumerate(cost.detach().cpu().double()):
        matrix = matrix if counts is None else matrix[:, : int(counts[index])]
        if not (matrix > -math.inf).all():
            raise ValueError("linear_assignment: cost must be finite or +inf")
        if matrix.shape[1] < len(matrix):
            result[index] = _row_of_each_column(matrix.T)
        else:
            rows = _row_of_each_column(matrix)
            result[index, rows[rows >= 0]] = (rows >= 0).nonzero()[:, 0]
    return result.to(cost.device)


def _row_of_each_column(cost: Tensor) -> Tensor:
    """Shortest augmenting paths, for a matrix with no more rows than columns."""
    row_duals, column_duals = cost.new_zeros(len(cost)), cost.new_zeros(cost.shape[1])
    owners = torch.full((cost.shape[1],), -1)
    for root in range(len(cost)):
        distances = torch.full_like(column_duals, math.inf)
        before = torch.full_like(owners, -1)  # the previous column on the shortest path
        unsettled = torch.arange(len(owners)).flip(0)
        settled: list[int] = []
        row, column, length = root, -1, 0.0
        while row >= 0:
            offers = (length + cost[row] - row_duals[row] - column_duals)[unsettled]
            is_shorter = offers < distances[unsettled]
            distances[unsettled[is_shorter]], before[unsettled[is_shorter]] = offers[is_shorter], column
            length = float(distances[unsettled].min())
            if abs(length) > 1e300:
                raise ValueError("linear_assignment: cost must be feasible")
            # SciPy's choice among the nearest: the last free one, or else the first.
            nearest = (distances[unsettled] == length).nonzero()[:, 0]
            free = nearest[owners[unsettled[nearest]] < 0]
            position = free[-1] if len(free) else nearest[0]
            column = int(unsettled[position])
            unsettled[position] = int(unsettled[-1])
            unsettled, row = unsettled[:-1], int(owners[column])
            settled.append(column)
        passed = torch.tensor(settled[:-1], dtype=torch.int64)
        row_duals[root] = length
        row_duals[owners[passed]] += length - distances[passed]
        column_duals[passed] -= length - distances[passed]
        while column >= 0:
            previous = int(before[column])
            owners[column], column = root if previous < 0 else owners[previous], previous
    return owners
