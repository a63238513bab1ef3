"""PV-RCNN++'s part of `pointnet2_stack_cuda`. Its indices are int32, and count through all clouds."""

import itertools
import math
from functools import partial

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import (
    Number,
    integer,
    integers,
    real,
    require_axes,
    require_shape,
    widened,
)
from driveops.compat._common.buffers import fill

__all__ = [
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
]

_LONGEST_LIST = 1000
_BALL = 1  # any other kind is a cube
# A bound on the memory of `knn`: up to 50 bytes for each listed point, and as much as 32 points for a list.
_POINTS_AT_ONCE = 2**20
_POINTS_PER_LIST = 32


def _neighbours(
    clouds: tuple[Tensor, Tensor, Tensor, Tensor], reach: Number, limit: int | None, kind: Number
) -> Tensor:
    xyz, xyz_counts, queries, query_counts = clouds
    search = partial(driveops.radius_pairs, inclusive=True) if integer(kind) == _BALL else driveops.cube_pairs
    return search(
        xyz, queries, real(reach), max_neighbors=limit, point_counts=xyz_counts, query_counts=query_counts
    )


def _list_bounds(pairs: Tensor, num_queries: int) -> Tensor:
    """`[M + 1]`: where each query's pairs start."""
    return torch.searchsorted(pairs[0], torch.arange(num_queries + 1, device=pairs.device))


def query_stacked_local_neighbor_idxs_wrapper_stack(
    xyz: Tensor,
    xyz_counts: Tensor,
    queries: Tensor,
    query_counts: Tensor,
    lists: Tensor,
    spans: Tensor,
    total: Tensor,
    mean_length: Number,
    reach: Number,
    nsample: Number,
    kind: Number,
) -> int:
    """Natively `cube_pairs`, or `radius_pairs` for a ball. The lists lie in the order of the queries.

    A point or query that is not finite has no neighbours and is nobody's neighbour.
    """
    name = "query_stacked_local_neighbor_idxs_wrapper_stack"
    require_axes(name, xyz=(xyz, "N, 3"), queries=(queries, "M, 3"))
    capacity = integer(mean_length) * len(queries)
    require_shape(name, "lists", lists, capacity)
    limit = min(integer(nsample), _LONGEST_LIST) if integer(nsample) > 0 else _LONGEST_LIST
    pairs = _neighbours((xyz, xyz_counts, queries, query_counts), reach, limit, kind)
    bounds = _list_bounds(pairs, len(queries))
    fill(name, spans=(spans, torch.stack([bounds[:-1], bounds.diff()], dim=1)), total=(total, bounds[-1:]))
    lists[: pairs.shape[1]] = pairs[1, :capacity]  # the caller retries if they do not fit
    return 0


def query_three_nn_by_stacked_local_idxs_wrapper_stack(
    xyz: Tensor,
    queries: Tensor,
    centres: Tensor,
    idx: Tensor,
    dist2: Tensor,
    lists: Tensor,
    spans: Tensor,
    num_queries: Number,
    num_centres: Number,
) -> int:
    """Natively `knn`, with each query's list as a cloud."""
    name = "query_three_nn_by_stacked_local_idxs_wrapper_stack"
    require_shape(name, "centres", centres, *integers(num_queries, num_centres), 3)
    per_centre = {"centres": (centres, "M, G, 3"), "idx": (idx, "M, G, 3"), "dist2": (dist2, "M, G, 3")}
    require_axes(name, xyz=(xyz, "N, 3"), **per_centre, lists=(lists, "L"), spans=(spans, "M, 2"))
    starts, lengths = spans.long().unbind(dim=1)
    if (spans < 0).any() or (starts + lengths > len(lists)).any():
        raise ValueError(f"{name}: spans must lie within the {len(lists)} entries of lists")
    pieces = (lengths + _POINTS_PER_LIST).cumsum(0) // _POINTS_AT_ONCE
    ends = pieces.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()
    for piece in itertools.starmap(slice, itertools.pairwise([0, *ends])):
        dist2[piece], idx[piece] = _three_nearest(
            name, xyz, centres[piece], lists, starts[piece], lengths[piece]
        )
    return 0


def _three_nearest(
    name: str, xyz: Tensor, centres: Tensor, lists: Tensor, starts: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """The nearest stands in for a missing second or third."""
    slots = (starts - (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)
    rows = lists.index_select(0, slots.add_(torch.arange(len(slots), device=slots.device)))
    if ((rows < 0) | (rows >= len(xyz))).any():  # on CUDA, the search would pass over such a point
        raise ValueError(f"{name}: lists must hold rows of the {len(xyz)} points")
    squared_distances, nearest = driveops.knn(
        driveops.group_points(xyz.detach(), rows),
        centres.detach().flatten(0, 1),
        3,
        point_counts=lengths,
        query_counts=torch.full_like(lengths, centres.shape[1]),
    )
    is_found = nearest >= 0
    found_rows = torch.cat([rows, rows.new_full((1,), -1)])[nearest.where(is_found, nearest[:, :1])]
    squared_distances = squared_distances.where(is_found, squared_distances[:, :1])
    return squared_distances.view(centres.shape), found_rows.view(centres.shape)


def _flat_cells(xyz: Tensor, queries: Tensor, pairs: Tensor, reach: float, grid: list[int]) -> Tensor:
    """OpenPCDet clamps only the flat index, so a point on a far face of the cube spills into another cell."""
    cells = torch.zeros_like(pairs[0], dtype=torch.int32)
    for axis, count in enumerate(grid):
        points, centres = (
            widened("vector_pool_wrapper", "xyz", each[:, axis]).contiguous() for each in (xyz, queries)
        )
        offsets = points.index_select(0, pairs[1]).sub_(centres.index_select(0, pairs[0]))
        # On a GPU, torch would multiply by the inverse of a Python number, which rounds otherwise.
        cell_size = offsets.new_full((1,), 2 * reach) / offsets.new_full((1,), count)
        cells.mul_(count).add_(offsets.add_(reach).div_(cell_size).floor_().int())
    return cells.clamp_(0, math.prod(grid) - 1)


def _channel_blocks(operator: str, channels: int, width: int, num_cells: int) -> tuple[int, int]:
    """A point's channels as blocks of a cell's channels: their number and their size."""
    each = width // max(num_cells, 1)
    if each == 0 or each * num_cells != width or channels % each != 0:
        raise ValueError(
            f"{operator}: each of the {num_cells} cells must have a divisor of the {channels} channels, "
            f"got {width} for all"
        )
    return channels // each, each


def vector_pool_wrapper(
    xyz: Tensor,
    xyz_counts: Tensor,
    features: Tensor,
    queries: Tensor,
    query_counts: Tensor,
    out: Tensor,
    out_xyz: Tensor,
    filled: Tensor,
    triples: Tensor,
    grid_x: Number,
    grid_y: Number,
    grid_z: Number,
    reach: Number,
    use_xyz: Number,
    capacity: Number,
    nsample: Number,
    kind: Number,
    pooling: Number,
) -> int:
    """Natively `cube_pairs` and `vector_pool`. The triples are sorted by query and then by point.

    Even where they do not fit, the other results are complete and the count is exact.
    """
    name = "vector_pool_wrapper"
    require_axes(
        name, xyz=(xyz, "N, 3"), features=(features, "N, C"), queries=(queries, "M, 3"), out=(out, "M, W")
    )
    require_shape(name, "triples", triples, integer(capacity), 3)
    if integer(pooling) not in (0, 1):
        raise ValueError(f"{name}: pooling must be 0 or 1, got {pooling}")
    takes_first, grid = integer(pooling) == 1, integers(grid_x, grid_y, grid_z)
    limit = integer(nsample) if integer(nsample) > 0 else None
    xyz, queries = xyz.detach(), queries.detach()
    blocks = features.unflatten(1, _channel_blocks(name, features.shape[1], out.shape[1], math.prod(grid)))
    features, mode = (blocks[:, -1], "first") if takes_first else (blocks.sum(dim=1), "sum")

    def pool(pairs: Tensor, cells: Tensor) -> tuple[Tensor, ...]:
        *results, cells = driveops.vector_pool(
            features, xyz, queries, pairs, real(reach), grid, mode=mode, cells=cells
        )
        taken = (cells >= 0).nonzero()[:, 0]
        return *results, pairs.index_select(1, taken), cells.index_select(0, taken)

    pairs = _neighbours((xyz, xyz_counts, queries, query_counts), reach, None if takes_first else limit, kind)
    pooled, offsets, counts, pairs, cells = pool(pairs, _flat_cells(xyz, queries, pairs, real(reach), grid))
    if takes_first and limit is not None and limit < math.prod(grid):  # here it counts the filled cells
        places = torch.arange(len(cells), device=cells.device) - _list_bounds(pairs, len(queries))[pairs[0]]
        pooled, offsets, counts, pairs, cells = pool(pairs, cells.where(places < limit, -1))

    fill(name, out=(out, pooled.flatten(1)), filled=(filled, counts))
    if integer(use_xyz):
        fill(name, out_xyz=(out_xyz, offsets.flatten(1)))
    for column, values in enumerate((pairs[1], pairs[0], cells)):
        triples[: len(cells), column] = values[: len(triples)]  # the caller retries if they do not fit
    return len(cells)


def vector_pool_grad_wrapper(grad_out: Tensor, filled: Tensor, triples: Tensor, grad_features: Tensor) -> int:
    """As in OpenPCDet, every block of channels gets the gradient, even where only the last was pooled."""
    name = "vector_pool_grad_wrapper"
    require_axes(
        name,
        grad_out=(grad_out, "M, W"),
        filled=(filled, "M, G"),
        triples=(triples, "T, 3"),
        grad_features=(grad_features, "N, C"),
    )
    (num_queries, num_cells), num_points = filled.shape, len(grad_features)
    blocks = _channel_blocks(name, grad_features.shape[1], grad_out.shape[1], num_cells)
    grad_sums = grad_out.unflatten(1, (num_cells, blocks[1]))
    if (filled > 1).any():  # never with a cell's first point alone
        grad_sums = grad_sums / filled.clamp(min=1)[..., None]
    gradient = driveops.grad.vector_pool_backward(
        grad_sums,
        grad_out.new_zeros(
            num_points, 3
        ),  # with the cells given, positions and the cube's size do not matter
        grad_out.new_zeros(num_queries, 3),
        triples[:, :2].flip(1).T,
        1.0,
        (num_cells, 1, 1),
        mode="sum",
        cells=triples[:, 2],
    )
    grad_features.unflatten(1, blocks).add_(gradient[:, None])
    return 1
