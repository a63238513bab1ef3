from collections.abc import Sequence
from typing import Any

from torch import Tensor

from driveops._gradients import Gradients, export_to_grad, fake_feature_map
from driveops._operator import define_operator


def scatter_pillars(
    features: Tensor, coords: Tensor, grid_size: Sequence[int], *, channels_last: bool = False
) -> Tensor:
    """Copies the features of pillars to their cells of a bird's-eye-view canvas, as in PointPillars.

    `out[b, :, y, x]` is the row `features[n]` with `coords[n] == (b, z, y, x)`, or 0. A row outside the grid
    is dropped, so the padding of `voxelize(..., padded=True)` needs no filtering. Of several rows with one
    cell the last wins, on every device; `bev_pool` sums them instead. Dropped and overwritten rows get a zero
    gradient. The call never synchronizes with a GPU.

    Args:
        features: `[N, C]`, floating point. N is under 2^31.
        coords: `[N, 4]`, int32 or int64: cloud, z, y and x, as `voxelize` gives them. z is ignored.
        grid_size: `(B, H, W)`: the number of clouds, and of cells along y and along x.
        channels_last: whether the result has that memory format. Otherwise it is contiguous.

    Returns:
        `[B, C, H, W]`, with the dtype of `features`. Differentiable in `features`, to any order.

    Example:
        >>> import torch
        >>> features = torch.tensor([[1.0], [2.0], [4.0]])
        >>> coords = torch.tensor([[0, 0, 0, 2], [0, 0, 1, 0], [-1, -1, -1, -1]])
        >>> scatter_pillars(features, coords, (1, 2, 3))[0, 0].tolist()
        [[0.0, 0.0, 1.0], [2.0, 0.0, 0.0]]
    """
    canvas: Tensor = _op(features, coords, grid_size, channels_last)
    return canvas


@export_to_grad
def scatter_pillars_backward(grad_output: Tensor, coords: Tensor) -> Tensor:
    """The gradient of `scatter_pillars`: `[N, C]`, gathered from `grad_output` `[B, C, H, W]`."""
    grad_features: Tensor = _backward_op(grad_output, coords)
    return grad_features


def _fake(features: Tensor, coords: Tensor, grid_size: list[int], channels_last: bool) -> Tensor:
    return fake_feature_map(features, (grid_size[0], features.shape[1], *grid_size[1:]), channels_last)


def _fake_backward(grad_output: Tensor, coords: Tensor) -> Tensor:
    return grad_output.new_empty(coords.shape[0], grad_output.shape[1])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """For both passes. The operator is linear, so each is the other's derivative."""
    ctx.save_for_backward(inputs[1])
    ctx.input_size = inputs[0].shape


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    return _backward_op(grad_output, *ctx.saved_tensors), None, None, None


def _double_backward(ctx: Any, gradient: Tensor) -> Gradients:
    batch_size, _, height, width = ctx.input_size
    return _op(gradient, *ctx.saved_tensors, (batch_size, height, width), False), None


_op = define_operator(
    "scatter_pillars(Tensor features, Tensor coords, SymInt[] grid_size, bool channels_last) -> Tensor",
    _fake,
    _setup_context,
    _backward,
)
_backward_op = define_operator(
    "_scatter_pillars_backward(Tensor grad_output, Tensor coords) -> Tensor",
    _fake_backward,
    _setup_context,
    _double_backward,
)
