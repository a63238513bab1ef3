"""mmcv's sparse convolution and pooling. Filters are `[*kernel_size, C, O]`, and flags are integers.

The builders of pairs are natively `submanifold_rules`, `strided_rules` and `transposed_rules`. A repeated or
outside site raises, or gives NaN in a submanifold on CUDA. `grid` is not read. Dilated submanifolds use a
slower sort. Submanifold layers on the same indices share one `pairs` tensor, for as long as the indices are
unchanged. Edit `pairs` only with torch's operations: a write through NumPy or `.data` goes unseen.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops import grad, group_points, sparse_max_pool
from driveops.compat._common.arguments import Number, integer, integers, require_axes
from driveops.compat._common.arguments import indices as as_indices
from driveops.compat._mmcv.sparse_geometry import Geometry, Sizes
from driveops.compat._mmcv.sparse_pairs import build_pairs, read_batch_size, rules_of, submanifold_rules_of
from driveops.sparse import Window

__all__ = [
    "fused_indice_conv_forward",
    "get_indice_pairs_2d_backward",
    "get_indice_pairs_2d_forward",
    "get_indice_pairs_3d_backward",
    "get_indice_pairs_3d_forward",
    "get_indice_pairs_4d_forward",
    "indice_conv_backward",
    "indice_conv_forward",
    "indice_maxpool_backward",
    "indice_maxpool_forward",
]

PairBuilder = Callable[..., list[Tensor]]


def _pair_builder(num_axes: int) -> PairBuilder:
    name = f"get_indice_pairs_{num_axes}d_forward"

    def per_axis(argument: str, values: Sequence[Number], minimum: int) -> Sizes:
        numbers = integers(*values)
        if len(numbers) != num_axes or min(numbers) < minimum:
            raise ValueError(f"{name}: {argument} must be {num_axes} integers from {minimum}, got {numbers}")
        return tuple(numbers)

    def geometry_of(batch_size: int, subm: bool, transpose: bool, *sizes: Sequence[Number]) -> Geometry:
        out_shape, spatial_shape, ksize, stride, padding, dilation = sizes
        kernel_size = per_axis("ksize", ksize, 1)
        if subm:
            out_shape, stride, padding = spatial_shape, [1] * num_axes, [size // 2 for size in kernel_size]
        window = Window(
            kernel_size,
            per_axis("stride", stride, 1),
            per_axis("padding", padding, 0),
            per_axis("dilation", dilation, 1),
        )
        shapes = per_axis("spatial_shape", spatial_shape, 0), per_axis("out_shape", out_shape, 0)
        return Geometry(batch_size, *shapes, window, subm, transpose and not subm)

    cached_geometry_of = lru_cache(maxsize=256)(geometry_of)  # since every layer without a key asks again

    def get_indice_pairs(
        indices: Tensor,
        batch_size: Number,
        out_shape: Sequence[Number],
        spatial_shape: Sequence[Number],
        ksize: Sequence[Number],
        stride: Sequence[Number],
        padding: Sequence[Number],
        dilation: Sequence[Number],
        out_padding: Sequence[Number],
        subm: Number,
        transpose: Number,
    ) -> list[Tensor]:
        """The output's sites, the pairs and their counts. `out_shape` already includes `out_padding`."""
        if indices.ndim != 2 or indices.shape[1] != 1 + num_axes:
            require_axes(name, indices=(indices, f"N, {1 + num_axes}"))
        sizes = [*map(tuple, (out_shape, spatial_shape, ksize, stride, padding, dilation))]
        are_constants = not torch.compiler.is_compiling() and set(map(type, chain(*sizes))) == {int}
        geometry = (cached_geometry_of if are_constants else geometry_of)(
            read_batch_size(batch_size), bool(subm), bool(transpose), *sizes
        )
        return build_pairs(name, as_indices(indices), geometry)

    return get_indice_pairs


def _with_grid(builder: PairBuilder) -> PairBuilder:
    """mmcv calls this variant "backward". It takes a dense scratch table, for which there is no need here."""
    return lambda indices, grid, *others: builder(indices, *others)


get_indice_pairs_2d_forward = _pair_builder(2)
get_indice_pairs_3d_forward = _pair_builder(3)
get_indice_pairs_4d_forward = _pair_builder(4)
get_indice_pairs_2d_backward = _with_grid(get_indice_pairs_2d_forward)
get_indice_pairs_3d_backward = _with_grid(get_indice_pairs_3d_forward)


def _used_filters(operator: str, filters: Tensor, num_offsets: int) -> Tensor:
    """Those of the first K kernel offsets: Cylinder3D runs 3x3x3 filters on the pairs of a 1x3x3 layer."""
    shape = filters.shape
    kernel_volume = math.prod(shape[:-2])
    if len(shape) < 3 or kernel_volume < num_offsets:
        raise ValueError(
            f"{operator}: filters must be [*kernel_size, C, O] with at least the pairs' {num_offsets} taps, "
            f"got {list(shape)}"
        )
    return (filters if kernel_volume == num_offsets else filters.flatten(0, -3)[:num_offsets]).contiguous()


def fused_indice_conv_forward(
    features: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: Number,
    inverse: Number,
    subm: Number,
) -> Tensor:
    name = "indice_conv_forward"
    rules = (submanifold_rules_of if subm else rules_of)(
        name, indice_pairs, indice_pair_num, integer(num_activate_out), bool(inverse)
    )
    used = _used_filters(name, filters, rules.table.shape[0])
    return rules.conv(features, used, bias, "KCO")


def indice_conv_forward(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: Number,
    inverse: Number,
    subm: Number,
) -> Tensor:
    """Natively `sparse_conv`, with `inverse_rules` for an inverse layer.

    Filters with fewer taps than the pairs raise. As in mmcv, a shared `indice_key` keeps the first layer's
    pairs, which Cylinder3D needs. Also as in mmcv, a dilated submanifold is off-centre, and its tap with the
    most pairs reads each site's own row.
    """
    return fused_indice_conv_forward(
        features, filters, None, indice_pairs, indice_pair_num, num_activate_out, inverse, subm
    )


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: Number,
    subm: Number,
) -> list[Tensor]:
    """The gradients of `features` and `filters`."""
    name = "indice_conv_backward"
    rules = (submanifold_rules_of if subm else rules_of)(
        name, indice_pairs, indice_pair_num, out_bp.shape[0], bool(inverse)
    )
    used = _used_filters(name, filters, rules.table.shape[0])
    upstream = out_bp if out_bp.dtype == features.dtype else out_bp.to(features.dtype)
    grad_features, grad_filters, _ = cast(
        "tuple[Tensor, ...]", rules.conv_backward(upstream, features, used, None, "KCO")
    )
    if used is not filters:
        num_unused = math.prod(filters.shape[:-2]) - rules.table.shape[0]
        grad_filters = F.pad(grad_filters.flatten(0, -3), (0, 0, 0, 0, 0, num_unused)).view(filters.shape)
    return [grad_features, grad_filters]


def indice_maxpool_forward(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: Number
) -> Tensor:
    """The maximum is at least 0. That is mmcv's rule, unlike the native `sparse_max_pool`'s."""
    rules = rules_of("indice_maxpool_forward", indice_pairs, indice_pair_num, integer(num_activate_out)).table
    return sparse_max_pool(features, rules).clamp(min=0)


def indice_maxpool_backward(
    features: Tensor, out_features: Tensor, out_bp: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor
) -> Tensor:
    """Every input that equals its output gets that output's whole gradient."""
    name = "indice_maxpool_backward"
    require_axes(
        name, features=(features, "N, C"), out_features=(out_features, "M, C"), out_bp=(out_bp, "M, C")
    )
    rules = rules_of(name, indice_pairs, indice_pair_num, out_bp.shape[0]).table
    offsets, outputs = (rules >= 0).nonzero(as_tuple=True)
    inputs = rules[offsets, outputs]
    is_maximum = group_points(features, inputs) == group_points(out_features, outputs)
    grad_pairs = group_points(out_bp, outputs).where(is_maximum, 0)
    grad_features: Tensor = grad.group_points_backward(grad_pairs, features.shape, inputs)
    return grad_features
