"""The intervals of mx_driving's BEV poolings: runs of rows that all go where the first one does."""

import torch
from torch import Tensor

from driveops.compat._common.arguments import indices, require_shape
from driveops.compat._common.content import refuse_content


class Intervals:
    """Runs among `num_rows` rows. They may come in any order, be empty, and leave rows out."""

    def __init__(self, operator: str, starts: Tensor, lengths: Tensor, num_rows: int) -> None:
        require_shape(operator, "interval_starts", starts, starts.numel())
        require_shape(operator, "interval_lengths", lengths, starts.numel())
        starts, lengths = starts.long(), lengths.long()
        self._operator, self._num_rows = operator, num_rows
        self._starts, self._ends = starts.clamp(0, num_rows), (starts + lengths).clamp(0, num_rows)
        is_outside = (lengths < 0) | (self._ends - self._starts != lengths)
        coverage = self._spread(torch.ones_like(starts, dtype=torch.int32))
        self._is_bad = is_outside.any() | (coverage.max() > 1)

    def of_first_row(self, argument: str, ranks: Tensor) -> Tensor:
        """For each row, the entry of `ranks` [N] at the start of its interval, or -1 if it is in none."""
        require_shape(self._operator, argument, ranks, self._num_rows)
        ranks = indices(ranks)
        if self._num_rows == 0:
            return ranks
        firsts = ranks[self._starts.clamp(max=self._num_rows - 1)]
        return self._spread(firsts + 1)[:-1].sub_(1)

    def checked(self, values: Tensor) -> Tensor:
        """`values`, an input or the result, if the intervals are valid. See `refuse_content`."""
        message = (
            f"{self._operator}: interval_starts and interval_lengths must give runs that lie within the rows "
            "and do not overlap"
        )
        return refuse_content(values, self._is_bad, message)

    def _spread(self, values: Tensor) -> Tensor:
        """`[N + 1]`: for each row, the sum of the integer `values` of the intervals that hold it."""
        steps = values.new_zeros(self._num_rows + 1)
        steps.index_add_(0, self._starts, values).index_add_(0, self._ends, -values)
        return steps.cumsum(dim=0, dtype=steps.dtype)
