from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops._operator import define_operator


def voxel_query(
    points: Tensor,
    queries: Tensor,
    query_coords: Tensor,
    index_grid: Tensor,
    query_range: int | Sequence[int],
    radius: float,
    num_samples: int,
) -> Tensor:
    """The first points within a radius of each query, among the voxels around it, as in Voxel R-CNN.

    A query visits a window of voxels around its own, with z slowest and x fastest, and takes their points in
    that order. A point counts if its distance is at most `radius`. Unlike in `ball_query`, that includes the
    border. Arithmetic is that of `knn`: a point or query that is not finite has no neighbours.

    Time follows the queries and their windows, and not the size of the grid. The CPU first copies a grid
    whose stride along x is not 1.

    Args:
        points: `[N, 3]`, floating point: one position for each occupied voxel, such as its centre.
        queries: `[M, 3]`, floating point.
        query_coords: `[M, 4]`, int32 or int64: each query's voxel as batch, z, y and x. It may lie outside
            the grid, where voxels are empty. A batch of -1 marks padding, which finds nothing.
        index_grid: `[B, Z, Y, X]`, int32 or int64: each voxel's row of `points`. A negative number
            marks an empty voxel.
        query_range: how many voxels the window reaches to either side. One number, or z, y and x.
        radius: at least 0, in the unit of `points`. It may be infinite.
        num_samples: for each query.

    Returns:
        `[M, num_samples]` int64: rows of `points`. The first point found fills the remaining slots, and a
        query without any is all -1.

    Raises:
        ValueError: for any other batch, or if a query with slots left comes to a row past the last. On CUDA
            the remaining slots of that query are -1 instead.

    Example:
        >>> points = torch.tensor([[2.5, 0, 0], [0.5, 0, 0], [3.5, 0, 0]])
        >>> index_grid = torch.tensor([1, -1, 0, 2]).view(1, 1, 1, 4)
        >>> queries = torch.tensor([[1.5, 0, 0], [9.5, 0, 0]])
        >>> query_coords = torch.tensor([[0, 0, 0, 1], [0, 0, 0, 9]])
        >>> voxel_query(points, queries, query_coords, index_grid, 2, radius=1, num_samples=3).tolist()
        [[1, 0, 1], [-1, -1, -1]]
    """
    indices: Tensor = _op(
        points, queries, query_coords, index_grid, repeated(query_range, 3), radius, num_samples
    )
    return indices


def _fake(points: Tensor, queries: Tensor, *others: Any) -> Tensor:
    return queries.new_empty(queries.shape[0], others[-1], dtype=torch.int64)


_op = define_operator(
    "voxel_query(Tensor points, Tensor queries, Tensor query_coords, Tensor index_grid, "
    "SymInt[] query_range, float radius, SymInt num_samples) -> Tensor",
    _fake,
)
