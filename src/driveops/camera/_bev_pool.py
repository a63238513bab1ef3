from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._operator import define_operator


def bev_pool(feats: Tensor, coords: Tensor, grid_size: Sequence[int]) -> Tensor:
    """Sums rows of features into the cells of a bird's-eye-view grid.

    `out[b, :, d, h, w]` is the sum of the rows `feats[n]` with `coords[n] == (h, w, d, b)`, or 0.
    Rows need no sorting and no filtering: one outside the grid on any axis is dropped, and gets a zero
    gradient. A cell sums its rows in float32 or more. The sum is repeatable on the CPU for any number of
    threads, and on CUDA under `torch.use_deterministic_algorithms(True)`.

    Args:
        feats: `[N, C]`, floating point.
        coords: `[N, 4]`, int32 or int64, with the columns h, w, d, b.
        grid_size: `(B, D, H, W)`.

    Returns:
        `[B, C, D, H, W]`, contiguous, with the dtype of `feats`. Differentiable in `feats`, to any order.

    Example:
        >>> feats = torch.tensor([[1.0], [2.0], [4.0], [8.0]])
        >>> coords = torch.tensor([[0, 2, 0, 0], [1, 0, 0, 0], [0, 2, 0, 0], [0, 3, 0, 0]])
        >>> bev_pool(feats, coords, (1, 1, 2, 3))[0, 0, 0].tolist()
        [[0.0, 0.0, 5.0], [2.0, 0.0, 0.0]]
    """
    pooled: Tensor = _forward(feats, coords, grid_size, torch.are_deterministic_algorithms_enabled())
    return pooled


def _fake(feats: Tensor, coords: Tensor, grid_size: list[int], deterministic: bool) -> Tensor:
    return feats.new_empty(grid_size[0], feats.shape[1], *grid_size[1:])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    return _backward(grad_output, *ctx.saved_tensors), None, None, None


def _fake_backward(grad_output: Tensor, coords: Tensor) -> Tensor:
    return grad_output.new_empty(coords.shape[0], grad_output.shape[1])


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grad_output, coords = inputs
    ctx.save_for_backward(coords)
    ctx.grid_size = (grad_output.shape[0], *grad_output.shape[2:])


def _differentiate_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    # The operator is linear, so each pass is the other's derivative.
    return _forward(
        gradient, *ctx.saved_tensors, ctx.grid_size, torch.are_deterministic_algorithms_enabled()
    ), None


_forward = define_operator(
    "bev_pool(Tensor feats, Tensor coords, SymInt[] grid_size, bool deterministic) -> Tensor",
    _fake,
    _save,
    _differentiate,
)
_backward = define_operator(
    "_bev_pool_backward(Tensor grad_output, Tensor coords) -> Tensor",
    _fake_backward,
    _save_backward,
    _differentiate_backward,
)
