"""Reads rows by index or at real positions, with Gather.

GridSample would not do: it has one grid for each image, and TensorRT's takes no volume.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from driveops.onnx._value import INT64, Value, as_value, total


class Rows:
    """A table `[N, C]`, widened for sums. A negative index reads `missing`, and one from N on reads NaN."""

    def __init__(self, table: Value, missing: float = 0) -> None:
        self._count, num_channels = table.sizes(2)
        first, last = (
            as_value(each, table.real_dtype).expand(1, num_channels) for each in (missing, math.nan)
        )
        self._padded = first.apply("Concat", table.to(first.dtype), last, axis=0)

    def __getitem__(self, indices: Value) -> Value:
        return self._padded.take(self._places(indices))

    def each(self, indices: Value, count: int) -> Iterable[Value]:
        """For one slice of `indices` after another, so that a runtime need not store them all."""
        return map(self._padded.take, self._places(indices).unbind(count))

    def _places(self, indices: Value) -> Value:
        return indices.to(INT64).clamp(-1, self._count) + 1


class Corners(NamedTuple):
    """The pixels around P samples. One off the map or without a share is -1, and so passes on no infinity."""

    pixels: Value  # [number, P]
    weights: Value  # [number, P]
    number: int

    def times(self, factors: Value) -> "Corners":
        return self._replace(weights=(self.weights * factors).where(self.pixels >= 0, 0))

    def blend(self, table: Value) -> Value:
        """`[P, C]`."""
        rows, weights = Rows(table).each(self.pixels, self.number), self.weights.unsqueeze(2)
        return total(row * weight for row, weight in zip(rows, weights.unbind(self.number), strict=True))


def corners(start: Value, positions: Sequence[Value], sizes: Sequence[Value], linear: bool = True) -> Corners:
    """In row-major maps that begin at the row `start`. All arguments broadcast to the samples' shape.

    Pixel i is centred at i, and NaN is off the map. Unless `linear`, the positions are whole numbers.
    """
    rank, sides = len(positions), [0, 1] if linear else [0]
    spare = range(-rank, 0)  # the corners along each axis have an axis of their own
    pixels, weights = as_value(0, INT64), as_value(1, positions[0].dtype)
    for axis, (position, size) in enumerate(zip(positions, sizes, strict=True)):
        position = position.where((position > -1) & (position < size.to(position.dtype)), -2).unsqueeze(
            *spare
        )
        lower, size = position.apply("Floor"), size.unsqueeze(*spare)
        side = as_value(sides, position.dtype).reshape(len(sides), *[1] * (rank - 1 - axis))
        pixel, fraction = (lower + side).to(INT64), position - lower
        pixels = pixels * size + pixel
        weights = weights * fraction.where(side > 0, 1 - fraction).where(pixel.is_index(size), 0)
    pixels = (pixels + start.unsqueeze(*spare)).where(weights > 0, -1)
    weights = weights.apply("Expand", pixels.shape)
    pixels, weights = (each.apply("Flatten", axis=-rank).permute(1, 0) for each in (pixels, weights))
    return Corners(pixels, weights, len(sides) ** rank)
