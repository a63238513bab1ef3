"""Checks of the layers' arguments. `layer` is the name that starts the message."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from driveops._arguments import as_floats, as_ints
from driveops._gradients import check_tensors


def check_counts(layer: str, minimum: int, **counts: int) -> None:
    for argument, count in counts.items():
        if as_ints(layer, argument, [count])[0] < minimum:
            raise ValueError(f"{layer}: {argument} must be at least {minimum}, got {count}")


def check_shape(layer: str, argument: str, tensor: Tensor, *axes: tuple[str, int | None]) -> None:
    """Each axis is a name, which may be empty, and a size, or None for any."""
    check_tensors(layer, **{argument: tensor})
    if tensor.dim() != len(axes) or any(
        size is not None and size != actual for (_, size), actual in zip(axes, tensor.shape, strict=True)
    ):
        expected = ", ".join(name if size is None else f"{name}={size}".lstrip("=") for name, size in axes)
        raise ValueError(f"{layer}: {argument} must be [{expected}], got {list(tensor.shape)}")
    if not tensor.is_floating_point():
        raise ValueError(f"{layer}: {argument} must be floating point, got {tensor.dtype}")


def finite_numbers(layer: str, argument: str, values: Any) -> tuple[float, ...]:
    if isinstance(values, Tensor) and values.is_meta:
        raise ValueError(f"{layer}: {argument} must be numbers, got a tensor on the meta device. Pass a list")
    try:
        numbers = tuple([float(value) for value in as_floats(values)])
    except (TypeError, ValueError):
        raise ValueError(f"{layer}: {argument} must be a sequence of numbers, got {values!r}") from None
    if not all(-math.inf < number < math.inf for number in numbers):
        raise ValueError(f"{layer}: {argument} must be finite, got {values!r}")
    return numbers


def checked_grid(
    layer: str, point_range: Sequence[float], grid_size: Sequence[int]
) -> tuple[tuple[float, ...], tuple[int, ...]]:
    bounds, sizes = finite_numbers(layer, "point_range", point_range), as_ints(layer, "grid_size", grid_size)
    if len(bounds) != 6 or any(bounds[axis] >= bounds[axis + 3] for axis in range(3)):
        raise ValueError(f"{layer}: point_range must be three minima and three larger maxima, got {bounds}")
    if len(sizes) != 3 or min(sizes) < 1:
        raise ValueError(f"{layer}: grid_size must be (Z, Y, X), each at least 1, got {sizes}")
    return bounds, tuple(sizes)
