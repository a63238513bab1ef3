from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops.reference._common.clouds import arithmetic_dtype, squared_distances


def voxel_query(
    points: Tensor,
    queries: Tensor,
    query_coords: Tensor,
    index_grid: Tensor,
    query_range: int | Sequence[int],
    radius: float,
    num_samples: int,
) -> Tensor:
    dtype = arithmetic_dtype(points, queries)
    points, queries, limit = points.to(dtype), queries.to(dtype), torch.tensor(radius, dtype=dtype).square()
    reach = 0, *map(int, repeated(query_range, 3))  # none along the batch
    indices = query_coords.new_full((len(queries), num_samples), -1, dtype=torch.int64)
    for own, query, coords in zip(indices, queries, query_coords.tolist(), strict=True):
        window = (
            slice(min(max(at - steps, 0), size), min(max(at + steps + 1, 0), size))
            for at, steps, size in zip(coords, reach, index_grid.shape, strict=True)
        )
        rows = index_grid[tuple(window)].flatten()
        rows = rows[rows >= 0]
        distances = squared_distances(query[None], points[rows])[0]
        hits = rows[distances.isfinite() & (distances <= limit)][:num_samples]
        if len(hits):
            own[:] = hits[0]
            own[: len(hits)] = hits
    return indices
