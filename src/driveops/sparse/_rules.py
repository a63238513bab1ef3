import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import limit, repeated
from driveops._operator import define_operator

Size = int | Sequence[int]

OVERFLOW = 2**31 - 2  # every entry of rules whose capacity is too small


def submanifold_rules(
    coords: Tensor,
    spatial_shape: Sequence[int],
    batch_size: int,
    kernel_size: Size,
    dilation: Size = 1,
    *,
    padded: bool = False,
) -> Tensor:
    """The rulebook of a submanifold layer, whose outputs are its input sites.

    At kernel offset k, the site at p reads the one at `p + (k - kernel_size // 2) * dilation`. Offsets are
    numbered as in a dense kernel, the last axis fastest. The table has an entry for every offset and output.
    `sparse_conv`, `sparse_max_pool` and `sparse_avg_pool` take it.

    Args:
        coords: `[N, 1 + D]`, int32 or int64: the batch element and then the axes of each site, in any order.
            N is under 2^31 - 1.
        spatial_shape: the sizes of the D axes, from 1 to 4. They take no memory. With its padding, a side is
            under 2^31. The batch size and the sides, each rounded up to a power of two, multiply to at most
            2^62.
        batch_size: above every batch element.
        kernel_size: D numbers, or one for all axes. At most 2^15 offsets in all.
        dilation: likewise.
        padded: if true, a row whose batch element is -1 is padding. It reads nothing, and nothing reads it.

    Returns:
        `[K, N]` int32: the row that each site reads at each kernel offset, or -1.

    Raises:
        ValueError: for a site that is repeated or outside the grid. CUDA does not synchronize: the rules then
            give NaN for that site and those that read it, and NaN gradients.

    Example:
        >>> submanifold_rules(torch.tensor([[0, 5], [0, 1], [0, 4]]), [8], 1, kernel_size=3).tolist()
        [[2, -1, -1], [0, 1, 2], [-1, -1, 0]]
    """
    window = _for_each_axis(spatial_shape, kernel_size, dilation)
    rules: Tensor = _submanifold_op(coords, spatial_shape, batch_size, *window, padded)
    return rules


def strided_rules(
    coords: Tensor,
    spatial_shape: Sequence[int],
    batch_size: int,
    kernel_size: Size,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    *,
    padded: bool = False,
    capacity: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The output sites and the rulebook of a regular sparse layer, with any stride.

    There is an output wherever the dense layer would read an input site, on the grid of `conv3d`. At kernel
    offset k, the output at p reads the site at `p * stride - padding + k * dilation`. The other arguments and
    the limits are those of `submanifold_rules`. On CUDA, N times the number of windows that can hold one site
    is under 2^31 - 1.

    The number of outputs depends on the data. So the call synchronizes with a GPU, bad sites raise on every
    device, and `vmap` needs equally many outputs for each element.

    Args:
        padded: whether `coords` has padding. It is not about the results.
        capacity: fixes M, so the call does not synchronize. The spare outputs come last, as padding with
            coords and rules of -1. More outputs than that raise on the CPU. On CUDA they make every entry of
            the rules 2^31 - 2, and bad sites make it 2^31 - 1; either gives NaN in every row.

    Returns:
        coords: `[M, 1 + D]` int32, in ascending order.
        rules: `[K, M]` int32: the input row that each output reads at each kernel offset, or -1.

    Example:
        >>> coords, rules = strided_rules(torch.tensor([[0, 5], [0, 1], [0, 4]]), [8], 1, 2, stride=2)
        >>> coords.tolist(), rules.tolist()
        ([[0, 0], [0, 2]], [[-1, 2], [1, 0]])
        >>> strided_rules(torch.tensor([[0, 5], [-1, -1]]), [8], 1, 2, 2, padded=True, capacity=2)[0].tolist()
        [[0, 2], [-1, -1]]
    """
    window = _for_each_axis(spatial_shape, kernel_size, stride, padding, dilation)
    output_coords, rules = _strided_op(coords, spatial_shape, batch_size, *window, padded, limit(capacity))
    return output_coords, rules


def transposed_rules(
    coords: Tensor,
    spatial_shape: Sequence[int],
    batch_size: int,
    kernel_size: Size,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    *,
    output_padding: Size = 0,
    padded: bool = False,
    capacity: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The output sites and the rulebook of a transposed sparse convolution, which makes new sites.

    At kernel offset k, the site at p reaches the output at `p * stride - padding + k * dilation`, if that is
    on the grid of `conv_transpose3d`. A side of that grid is
    `(size - 1) * stride - 2 * padding + (kernel_size - 1) * dilation + 1 + output_padding`, and at least 1.

    The other arguments, the results and the errors are those of `strided_rules`. The limits on sides hold for
    `(size - 1) * stride + 2 * (kernel_size - 1) * dilation + 1`. On CUDA, N * K is under 2^31 - 1.

    Args:
        output_padding: adds to the far end of each axis. A negative one crops it.

    Returns:
        coords: `[M, 1 + D]` int32, in ascending order.
        rules: `[K, M]` int32: the input row that each output reads at each kernel offset, or -1.

    Example:
        >>> coords, rules = transposed_rules(torch.tensor([[0, 1], [0, 0]]), [4], 1, 3, stride=2, padding=1)
        >>> coords.tolist(), rules.tolist()
        ([[0, 0], [0, 1], [0, 2], [0, 3]], [[-1, 0, -1, -1], [1, -1, 0, -1], [-1, 1, -1, 0]])
    """
    window = _for_each_axis(spatial_shape, kernel_size, stride, padding, dilation, output_padding)
    output_coords, rules = _transposed_op(coords, spatial_shape, batch_size, *window, padded, limit(capacity))
    return output_coords, rules


def inverse_rules(rules: Tensor, num_inputs: int) -> Tensor:
    """The rulebook of an inverse convolution: from a layer's outputs back to its inputs.

    Args:
        rules: `[K, M]`, int32 or int64, as for `sparse_conv`. A kernel offset that names a row twice raises
            on the CPU, and on CUDA leaves rules that give NaN.
        num_inputs: the number of rows that `rules` refer to.

    Returns:
        `[K, num_inputs]` int32: the output that reads each input at each kernel offset, or -1.

    Example:
        >>> inverse_rules(torch.tensor([[-1, 2], [1, 0]]), 3).tolist()
        [[-1, -1, 1], [1, 0, -1]]
    """
    inverse: Tensor = _inverse_op(rules, num_inputs)
    return inverse


def group_rules(rules: Tensor) -> Tensor:
    """`[K + 1, M]`: the columns sorted by their mask of kernel offsets on CUDA, then their numbers."""
    grouped: Tensor = _group_op(rules)
    return grouped


def _for_each_axis(spatial_shape: Sequence[int], *sizes: Size) -> list[Sequence[int]]:
    num_axes = len(spatial_shape) if hasattr(spatial_shape, "__len__") else 1  # which the schema refuses
    return [repeated(size, num_axes) for size in sizes]


def _fake_submanifold(coords: Tensor, shape: Any, batch_size: int, kernel_size: Any, *others: Any) -> Tensor:
    return coords.new_empty(math.prod(kernel_size), coords.shape[0], dtype=torch.int32)


def _fake_strided(
    coords: Tensor,
    shape: Any,
    batch_size: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    padded: bool = False,
    capacity: int = -1,
) -> tuple[Tensor, Tensor]:
    num_outputs = torch.library.get_ctx().new_dynamic_size() if capacity < 0 else capacity
    return (
        coords.new_empty(num_outputs, 1 + len(shape), dtype=torch.int32),
        coords.new_empty(math.prod(kernel_size), num_outputs, dtype=torch.int32),
    )


def _fake_transposed(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _fake_strided(*arguments[:7], *arguments[8:])  # without the output padding


def _fake_inverse(rules: Tensor, num_inputs: int) -> Tensor:
    return rules.new_empty(rules.shape[0], num_inputs, dtype=torch.int32)


def _fake_group(rules: Tensor) -> Tensor:
    return rules.new_empty(rules.shape[0] + 1, rules.shape[1], dtype=torch.int32)


_INPUTS = "Tensor coords, SymInt[] spatial_shape, SymInt batch_size, SymInt[] kernel_size"
_submanifold_op = define_operator(
    f"submanifold_rules({_INPUTS}, SymInt[] dilation, bool padded=False) -> Tensor", _fake_submanifold
)
_strided_op = define_operator(
    f"strided_rules({_INPUTS}, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool padded=False, "
    "SymInt capacity=-1) -> (Tensor, Tensor)",
    _fake_strided,
)
_transposed_op = define_operator(
    f"transposed_rules({_INPUTS}, SymInt[] stride, SymInt[] padding, SymInt[] dilation, "
    "SymInt[] output_padding, bool padded=False, SymInt capacity=-1) -> (Tensor, Tensor)",
    _fake_transposed,
)
_inverse_op = define_operator("inverse_rules(Tensor rules, SymInt num_inputs) -> Tensor", _fake_inverse)
_group_op = define_operator("_group_rules(Tensor rules) -> Tensor", _fake_group)
