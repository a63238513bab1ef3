"""`spatial_shapes` and `level_start_index`, the two tables that say where each map lies among packed rows."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import as_ints
from driveops.camera._conditions import require_if_readable

Table = Tensor | Sequence[Any]  # or nested lists of integers


def level_tables(
    operator: str, maps: Tensor, spatial_shapes: Table, level_start_index: Table | None
) -> tuple[Tensor, Tensor]:
    """Both as tensors, for `maps` `[B, S, ...]`. What is malformed is passed on for the core to describe."""
    shapes: Any = spatial_shapes
    starts: Any = level_start_index
    if isinstance(maps, Tensor) and maps.dim() > 1:
        if isinstance(starts, list | tuple):
            starts = _from_lists(operator, "level_start_index", starts, maps)
        if isinstance(shapes, list | tuple) and starts is None:
            return _from_listed_shapes(operator, shapes, maps)
        if isinstance(shapes, list | tuple):
            shapes = _from_lists(operator, "spatial_shapes", shapes, maps)
        if starts is None and isinstance(shapes, Tensor) and shapes.shape[-1:] == (2,):
            starts, num_pixels = consecutive_starts(shapes)
            fills = num_pixels == maps.shape[1]
            require_if_readable(fills, f"{operator}: {_MUST_FILL}, got maps of another number")
            starts = starts.where(fills, -1)  # which the operator refuses
    return shapes, shapes if starts is None else starts


def consecutive_starts(spatial_shapes: Tensor) -> tuple[Tensor, Tensor]:
    """The first row of each map if each follows the one before, and the number of rows in all."""
    sizes = (spatial_shapes[..., 0].long() * spatial_shapes[..., 1]).flatten()
    return (sizes.cumsum(0) - sizes).view(spatial_shapes.shape[:-1]), sizes.sum()


def integers_like(tensor: Tensor, numbers: Sequence[int]) -> Tensor:
    """Filled on the device: a copy from the host would wait for a GPU, and cannot be captured in a graph."""
    if not numbers:
        return tensor.new_zeros(0, dtype=torch.int64)
    return torch.stack([tensor.new_full((), number, dtype=torch.int64) for number in numbers])


_MUST_FILL = "spatial_shapes must be maps of S pixels in all if level_start_index is None"


def _from_lists(operator: str, argument: str, lists: Sequence[Any], maps: Tensor) -> Tensor:
    numbers, shape = _flattened(operator, argument, lists)
    return integers_like(maps, numbers).view(shape)


def _from_listed_shapes(operator: str, lists: Sequence[Any], maps: Tensor) -> tuple[Tensor, Tensor]:
    sides, shape = _flattened(operator, "spatial_shapes", lists)
    if len(shape) < 2 or shape[-1] != 2:
        raise ValueError(f"{operator}: spatial_shapes must be pairs of height and width, got {lists!r}")
    sizes = [height * width for height, width in zip(sides[::2], sides[1::2], strict=True)]
    *starts, num_pixels = itertools.accumulate([0, *sizes])
    if num_pixels != maps.shape[1]:
        raise ValueError(f"{operator}: {_MUST_FILL}, got {num_pixels} for S={maps.shape[1]}")
    return integers_like(maps, sides).view(shape), integers_like(maps, starts).view(shape[:-1])


def _flattened(operator: str, argument: str, lists: Sequence[Any]) -> tuple[list[int], list[int]]:
    """The numbers of nested lists, and the shape of the nesting."""
    items, shape = list(lists), [len(lists)]
    while items and all(isinstance(item, list | tuple) for item in items):
        shape.append(len(items[0]))
        if any(len(item) != shape[-1] for item in items):
            raise ValueError(f"{operator}: {argument} must be lists of equal lengths, got {lists!r}")
        items = [each for item in items for each in item]
    return as_ints(operator, argument, items), shape
