"""The rules that have been built on a set of sites, so that later layers need not build them again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.sparse._rules import strided_rules, submanifold_rules

Sizes = tuple[int, ...]


class Window(NamedTuple):
    kernel_size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    def output_shape(self, spatial_shape: Sequence[int]) -> list[int]:
        return [
            (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1
            for size, kernel_size, stride, padding, dilation in zip(spatial_shape, *self, strict=True)
        ]

    def is_pointwise(self) -> bool:
        return all(size == 1 for size in self.kernel_size + self.stride) and not any(self.padding)


class Sites:
    """Its `coords` are never handed out, so nothing writes into them and the rules stay true."""

    def __init__(
        self, coords: Tensor, spatial_shape: Sequence[int], batch_size: int, are_checked: bool = False
    ) -> None:
        self.coords, self.spatial_shape, self.batch_size = coords, tuple(spatial_shape), batch_size
        self.are_checked = are_checked
        self._built: dict[tuple[Any, ...], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": {}}

    def are_known_to_be(self, indices: Tensor) -> bool:
        """False where a comparison would wait for a GPU, or cannot be traced."""
        if torch.compiler.is_compiling():
            return False
        are_readable = all(type(each) is Tensor and each.is_cpu for each in (indices, self.coords))
        return are_readable and indices.dtype == self.coords.dtype and torch.equal(indices, self.coords)

    def submanifold(self, kernel_size: Sizes, dilation: Sizes) -> Tensor:
        key = _cache_key(kernel_size, dilation)
        if key not in self._built:
            self._built[key] = submanifold_rules(
                self.coords, self.spatial_shape, self.batch_size, kernel_size, dilation
            )
        rules: Tensor = self._built[key]
        return rules

    def strided(self, window: Window) -> tuple["Sites", Tensor]:
        """The output's sites, and the rules."""
        if window.is_pointwise():  # which keeps its rows' order, since models add them to others
            return self, self.submanifold(window.kernel_size, window.dilation)
        key = _cache_key(*window)
        if key not in self._built:
            coords, rules = strided_rules(self.coords, self.spatial_shape, self.batch_size, *window)
            shape = window.output_shape(self.spatial_shape)
            self._built[key] = Sites(coords, shape, self.batch_size, are_checked=True), rules
        step: tuple[Sites, Tensor] = self._built[key]
        return step


class Step(NamedTuple):
    """What a strided layer did, for an inverse convolution to undo."""

    inputs: Sites
    outputs: Sites
    rules: Tensor
    kernel_size: Sizes


def _cache_key(*sizes: Sizes) -> tuple[Any, ...]:
    """Autograd cannot save rules that were built in inference mode."""
    return not torch.compiler.is_compiling() and torch.is_inference_mode_enabled(), *sizes
