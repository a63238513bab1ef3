from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import Gradients, export_to_grad
from driveops._operator import define_operator


def bev_pool(feats: Tensor, coords: Tensor, grid_size: Sequence[int]) -> Tensor:
    """Sums rows of features into the cells of a bird's-eye-view grid (scatter-add), as in BEVFusion.

    `out[b, :, d, h, w]` is the sum of the rows `feats[n]` with `coords[n] == (h, w, d, b)`, or 0.
    Rows need no sorting and no filtering, so shapes can stay static. A row outside the grid on any axis is
    dropped, and gets a zero gradient. Sums use float32 or more.

    On CUDA the sum uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        feats: `[N, C]`, floating point.
        coords: `[N, 4]`, int32 or int64, with the columns h, w, d, b. BEVFusion's columns x, y, z, batch fit
            as they are, which makes H its x axis.
        grid_size: `(B, D, H, W)`.

    Returns:
        `[B, C, D, H, W]`, contiguous, with the dtype of `feats`. Differentiable in `feats`, to any order.

    Example:
        >>> feats = torch.tensor([[1.0], [2.0], [4.0], [8.0]])
        >>> coords = torch.tensor([[0, 2, 0, 0], [1, 0, 0, 0], [0, 2, 0, 0], [0, 3, 0, 0]])
        >>> bev_pool(feats, coords, (1, 1, 2, 3))[0, 0, 0].tolist()
        [[0.0, 0.0, 5.0], [2.0, 0.0, 0.0]]
    """
    pooled: Tensor = _op(feats, coords, grid_size, torch.are_deterministic_algorithms_enabled())
    return pooled


@export_to_grad
def bev_pool_backward(grad_output: Tensor, coords: Tensor) -> Tensor:
    """The gradient of `bev_pool`: `[N, C]`, gathered from `grad_output` `[B, C, D, H, W]`."""
    grad_feats: Tensor = _backward_op(grad_output, coords)
    return grad_feats


def _fake(feats: Tensor, coords: Tensor, grid_size: list[int], deterministic: bool) -> Tensor:
    return feats.new_empty(grid_size[0], feats.shape[1], *grid_size[1:])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    return _backward_op(grad_output, *ctx.saved_tensors), None, None, None


def _fake_backward(grad_output: Tensor, coords: Tensor) -> Tensor:
    return grad_output.new_empty(coords.shape[0], grad_output.shape[1])


def _setup_backward_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grad_output, coords = inputs
    ctx.save_for_backward(coords)
    ctx.grid_size = (grad_output.shape[0], *grad_output.shape[2:])


def _double_backward(ctx: Any, gradient: Tensor) -> Gradients:
    # The operator is linear, so each pass is the other's derivative.
    deterministic = torch.are_deterministic_algorithms_enabled()
    return _op(gradient, *ctx.saved_tensors, ctx.grid_size, deterministic), None


_op = define_operator(
    "bev_pool(Tensor feats, Tensor coords, SymInt[] grid_size, bool deterministic) -> Tensor",
    _fake,
    _setup_context,
    _backward,
)
_backward_op = define_operator(
    "_bev_pool_backward(Tensor grad_output, Tensor coords) -> Tensor",
    _fake_backward,
    _setup_backward_context,
    _double_backward,
)
