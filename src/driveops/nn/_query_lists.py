import math

import torch
from torch import Tensor

from driveops._torch_internals import has_static_value, is_exporting
from driveops.camera._conditions import is_readable


class QueryLists:
    """For each camera, the queries that it sees, then others as padding. All lists have one `length`.

    `seen` is `[B, N, Q]`. The caller sees to it that a query adds 0 in a camera that does not see it.
    """

    def __init__(self, layer: str, seen: Tensor, capacity: int | None) -> None:
        batch_size, _, self._num_queries = seen.shape
        counts = seen.sum(dim=2)
        self.length = self._num_queries if capacity is None else min(capacity, self._num_queries)
        if is_readable(counts):
            longest = int(counts.max()) if counts.numel() else 0
            if longest > self.length:
                raise ValueError(
                    f"{layer}: capacity must be at least the number of queries that one camera sees, "
                    f"{longest}, got {capacity}"
                )
            self.length = longest
        self._num_cameras, self._queries = seen.shape[1], None
        # An exported graph would keep the example's answer for any number of queries.
        may_vary = capacity is not None and is_exporting() and not has_static_value(self._num_queries)
        if not may_vary and self.length == self._num_queries:  # every list is all queries, in their order
            return
        self._fits = (counts <= self.length).all(dim=1)
        self._queries = _seen_first(seen)[..., : self.length]
        first_rows = torch.arange(batch_size, device=seen.device) * self._num_queries
        self._rows = (self._queries + first_rows[:, None, None]).flatten()

    def gather(self, by_query: Tensor) -> Tensor:
        """From `[B, Q, ...]` to `[B, N, length, ...]`."""
        if self._queries is None:
            return by_query[:, None].expand(-1, self._num_cameras, *by_query.shape[1:])
        rows = by_query.flatten(0, 1).index_select(0, self._rows)
        return rows.view(*self._queries.shape, *by_query.shape[2:])

    def select(self, points: Tensor) -> Tensor:
        """From `[B, N, Q, Z, 2]` to `[B, N, length, Z, 2]`."""
        if self._queries is None:
            return points
        return points.gather(2, self._queries[..., None, None].expand(-1, -1, -1, *points.shape[3:]))

    def sum(self, listed: Tensor) -> Tensor:
        """From `[B, N, length, E]` to `[B, Q, E]`, which is NaN in a sample whose lists overflowed."""
        if self._queries is None:
            return listed.sum(dim=1)
        batch_size, _, _, num_channels = listed.shape
        start = listed.new_zeros(batch_size, 1, 1).where(self._fits[:, None, None], math.nan)
        sums = start.expand(-1, self._num_queries, num_channels).flatten(0, 1)
        sums = sums.index_add(0, self._rows, listed.flatten(0, 2))
        return sums.view(batch_size, self._num_queries, num_channels)


def _seen_first(seen: Tensor) -> Tensor:
    if not is_exporting():
        return seen.byte().argsort(dim=2, descending=True, stable=True)
    queries = torch.arange(seen.shape[2], device=seen.device)  # ONNX export has no stable sort
    return queries.where(seen, queries + seen.shape[2]).argsort(dim=2)
