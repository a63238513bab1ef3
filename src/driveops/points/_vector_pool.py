import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import choice, repeated
from driveops._gradients import Gradients, export_to_grad, no_gradients, refuse_double_backward
from driveops._operator import define_operator

_MODES = ("mean", "sum", "first")  # in the order of the core's numbers


def vector_pool(
    features: Tensor,
    points: Tensor,
    queries: Tensor,
    pairs: Tensor,
    half_size: float,
    grid_size: int | Sequence[int],
    *,
    mode: str = "mean",
    cells: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Cuts a cube around each query into cells, and pools its neighbours in each cell, as in PV-RCNN++.

    A neighbour's offset is its position minus the query's. Along each axis its cell is
    `floor((offset + half_size) / (2 * half_size / grid_size))`, in the arithmetic of `cube_pairs`. The last
    cell includes the far border, and a neighbour outside the cube is left out. The G cells are numbered with
    x slowest and z fastest.

    On CUDA the means, the sums and the gradient use atomics, unless
    `torch.use_deterministic_algorithms(True)` is set.

    Args:
        features: `[N, C]`, floating point. Flatten a batch first: `pairs` keeps its clouds apart.
        points: `[N, 3]`, floating point.
        queries: `[M, 3]`, floating point. M times G is under 2^31 - 1.
        pairs: `[2, E]`, int32 or int64: queries above points, as from `cube_pairs` or `radius_pairs`. They
            may come in any order. A pair that has a -1 is left out.
        half_size: half of the cube's side, from 1e-30 to 1e30.
        grid_size: the number of cells along x, y and z, or one number for all three. G is at most 2^20.
        mode: `"mean"`, `"sum"`, or `"first"` for a cell's earliest pair alone.
        cells: `[E]`, int32 or int64: each pair's cell, or -1 to leave it out. This replaces the rule above,
            for a partition of your own into G cells.

    Returns:
        pooled: `[M, G, C]`, with the dtype of `features`. An empty cell has zeros. Differentiable once, in
            `features`.
        offsets: `[M, G, 3]`: pooled in the same way and in the same dtype. They have no gradient.
        counts: `[M, G]` int32: the number of pairs that each cell took.
        cells: `[E]` int32: the cell that took each pair, or -1.

    Raises:
        ValueError: for any other index that is out of range. On CUDA all of that query's `pooled` and
            `offsets` are NaN instead, and the pair adds to no gradient. A bad query counts as the first.

    Example:
        >>> from driveops import cube_pairs
        >>> points, queries = torch.tensor([[0.5, 0, 0], [-1, 0, 0], [1, 0, 0], [5, 0, 0]]), torch.zeros(1, 3)
        >>> features, pairs = torch.tensor([[1.0], [2], [4], [8]]), cube_pairs(points, queries, 1)
        >>> pooled, offsets, counts, _ = vector_pool(features, points, queries, pairs, 1, (2, 1, 1))
        >>> pooled.tolist(), offsets[..., 0].tolist(), counts.tolist()
        ([[[2.0], [2.5]]], [[-1.0, 0.75]], [[1, 2]])
    """
    options = _options("vector_pool", half_size, grid_size, mode)
    pooled, offsets, counts, taken = _op(features, points, queries, pairs, cells, *options)
    return pooled, offsets.detach(), counts, taken


@export_to_grad
def vector_pool_backward(
    grad_output: Tensor,
    points: Tensor,
    queries: Tensor,
    pairs: Tensor,
    half_size: float,
    grid_size: int | Sequence[int],
    *,
    mode: str = "mean",
    cells: Tensor | None = None,
) -> Tensor:
    """The gradient of `vector_pool`'s features: `[N, C]`.

    Args:
        grad_output: `[M, G, C]`.
        cells: those that the forward pass took or gave. With them, no position is read.
    """
    options = _options("vector_pool_backward", half_size, grid_size, mode)
    grad_features: Tensor = _backward_op(grad_output, points, queries, pairs, cells, *options)
    return grad_features


def _options(operator: str, half_size: float, grid_size: int | Sequence[int], mode: str) -> tuple[Any, ...]:
    number = choice(operator, "mode", mode, _MODES)
    return half_size, repeated(grid_size, 3), number, torch.are_deterministic_algorithms_enabled()


def _fake(
    features: Tensor, points: Tensor, queries: Tensor, pairs: Tensor, cells: Tensor | None, *options: Any
) -> tuple[Tensor, ...]:
    sizes = queries.shape[0], math.prod(options[1])
    return (
        features.new_empty(*sizes, features.shape[1]),
        features.new_empty(*sizes, 3),
        features.new_empty(sizes, dtype=torch.int32),
        features.new_empty(pairs.shape[1], dtype=torch.int32),
    )


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[1:4], output[3])
    ctx.options = inputs[5:8]


def _backward(ctx: Any, grad_output: Tensor | None, *unused: Tensor | None) -> Gradients:
    if grad_output is None or not ctx.needs_input_grad[0]:
        return no_gradients(ctx)
    deterministic = torch.are_deterministic_algorithms_enabled()
    return _backward_op(grad_output, *ctx.saved_tensors, *ctx.options, deterministic), *no_gradients(ctx)[1:]


def _fake_backward(grad_output: Tensor, points: Tensor, *others: Any) -> Tensor:
    return grad_output.new_empty(points.shape[0], grad_output.shape[2])


_INPUTS = (
    "Tensor points, Tensor queries, Tensor pairs, Tensor? cells, float half_size, SymInt[] grid_size, "
    "int mode, bool deterministic"
)
_op = define_operator(
    f"vector_pool(Tensor features, {_INPUTS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _fake,
    _setup_context,
    _backward,
)
_backward_op = define_operator(
    f"_vector_pool_backward(Tensor grad_output, {_INPUTS}) -> Tensor",
    _fake_backward,
    backward=refuse_double_backward,
)
