"""The rules of mmcv's sparse layers: from the native builders, or by sorting where those do not apply."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops import inverse_rules, strided_rules, submanifold_rules, transposed_rules
from driveops.compat._tracing import is_exporting
from driveops.sparse import Window

Sizes = tuple[int, ...]


class Geometry(NamedTuple):
    """All but the sites that decides a layer's rules."""

    batch_size: int
    input_shape: Sizes
    output_shape: Sizes
    window: Window
    is_submanifold: bool
    is_transposed: bool

    def is_centred(self) -> bool:
        """mmcv pads a submanifold by half its kernel whatever the dilation, which moves a dilated one."""
        return self.is_submanifold and not self.window.is_dilated()

    def is_mirrored(self) -> bool:
        """Whether the rules with their kernel offsets in reverse order are the inverse rules."""
        return self.is_centred() and all(size % 2 for size in self.window.kernel_size)


def build_rules(operator: str, coords: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
    """The output's sites, and the rules `[K, M]`."""
    batch_size, input_shape, output_shape, window, is_submanifold, is_transposed = geometry
    if geometry.is_centred():
        return coords, submanifold_rules(coords, input_shape, batch_size, window.kernel_size)
    if is_transposed:
        usual = window.transposed_shape(input_shape, [0] * len(input_shape))
        extra = [size - other for size, other in zip(output_shape, usual, strict=True)]
        return transposed_rules(coords, input_shape, batch_size, *window, output_padding=extra)
    if not is_submanifold and list(output_shape) == window.output_shape(input_shape):
        return strided_rules(coords, input_shape, batch_size, *window)
    if is_exporting():
        raise NotImplementedError(
            f"{operator}: a dilated submanifold, or an output of an unusual shape, cannot be exported. "
            "The layers of driveops.sparse can, but their dilated kernels are centred, unlike mmcv's"
        )
    return _rules_by_sorting(operator, coords, geometry)


def _rules_by_sorting(operator: str, coords: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
    """For dilated submanifolds, and outputs of an unusual shape. A key is a flat index in the grid."""
    input_grid = geometry.batch_size, *geometry.input_shape
    output_grid = geometry.batch_size, *geometry.output_shape
    if max(math.prod(input_grid), math.prod(output_grid)) >= 2**63:
        raise ValueError(
            f"{operator}: the grid must be of under 2^63 cells, got {max(input_grid, output_grid)}"
        )
    sites = coords.long()
    if ((sites < 0) | (sites >= sites.new_tensor(input_grid))).any():
        raise ValueError(f"{operator}: indices must be within the batch and the grid, {list(input_grid)}")
    own_keys, order = (sites * _strides(input_grid, sites)).sum(dim=1).sort()
    if (own_keys[1:] == own_keys[:-1]).any():
        raise ValueError(f"{operator}: indices must be distinct, got a repeated row")

    keys, is_inside = _reached_keys(sites, geometry)
    if geometry.is_submanifold:
        positions = torch.searchsorted(own_keys, keys).clamp(max=len(own_keys) - 1)
        outputs = order[positions].where(is_inside & (own_keys[positions] == keys), -1)
        return coords, inverse_rules(outputs, len(coords))
    distinct, ranks = keys[is_inside].unique(return_inverse=True)
    outputs = torch.full_like(keys, -1).masked_scatter_(is_inside, ranks)
    output_coords = distinct[:, None] // _strides(output_grid, sites) % sites.new_tensor(output_grid)
    return output_coords.int(), inverse_rules(outputs, len(distinct))


def _strides(grid: Sizes, like: Tensor) -> Tensor:
    return like.new_tensor([math.prod(grid[axis + 1 :]) for axis in range(len(grid))])


def _reached_keys(sites: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
    """`[K, N]` each: the key that each input reaches at each kernel offset, and whether it is an output."""
    keys = sites[None, :, 0]
    is_inside = torch.ones_like(keys, dtype=torch.bool)
    axes = zip(sites.T[1:], geometry.output_shape, *geometry.window, strict=True)
    for positions, size, kernel_size, stride, padding, dilation in axes:
        shifts = torch.arange(kernel_size, device=sites.device)[:, None] * dilation - padding
        reached = ((positions - shifts) // stride).where((positions - shifts) % stride == 0, -1)
        keys = (keys[:, None] * size + reached).flatten(0, 1)
        is_inside = (is_inside[:, None] & (reached >= 0) & (reached < size)).flatten(0, 1)
    return keys, is_inside
