from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import choice
from driveops._gradients import (
    Gradients,
    check_tensors,
    checked_mask,
    export_to_grad,
    fake_gradient,
    is_channels_last,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import define_operator

_MODES = ("bilinear", "nearest")
_PADDING_MODES = ("zeros", "border", "reflection")


def grid_sample_3d(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Samples volumes at the points of a grid (5-D `grid_sample`), as in SparseBEV and FB-OCC.

    On finite values it equals `torch.nn.functional.grid_sample`. Unlike there, positions and sums use
    float32 or more for half types, and the grid may have a dtype of its own.

    A point with a NaN coordinate gives 0 and zero gradients, as does an infinite one unless the padding is
    `"border"`. A point exactly on a plane of voxels takes nothing from the next plane, not even an infinity.
    A voxel that is not finite makes its points' gradients NaN on every axis, even a clamped one.

    On CUDA the gradient of `input` uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        input: `[N, C, D, H, W]`, floating point, with sides of at most 2^24. It is never copied, whatever
            its strides.
        grid: `[N, Do, Ho, Wo, 3]`, floating point: x, y, z along W, H, D, with the volume from -1 to 1.
        mode: `"bilinear"` (over eight voxels) or `"nearest"` (ties go to the even index).
        padding_mode: `"zeros"`, `"border"` or `"reflection"`.
        align_corners: whether -1 and 1 are the centres of the outer voxels, or else their outer faces.

    Returns:
        `[N, C, Do, Ho, Wo]`, contiguous, with the dtype of `input`. Differentiable once, in both tensors.

    Example:
        >>> volume = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
        >>> grid = torch.tensor([[0.0, 0, 0], [1, -1, -1]]).view(1, 1, 1, 2, 3)
        >>> grid_sample_3d(volume, grid, align_corners=True).flatten().tolist()
        [4.5, 2.0]
    """
    sampled: Tensor = _op(
        input,
        grid,
        choice("grid_sample_3d", "mode", mode, _MODES),
        choice("grid_sample_3d", "padding_mode", padding_mode, _PADDING_MODES),
        align_corners,
    )
    return sampled


@export_to_grad
def grid_sample_3d_backward(
    grad_output: Tensor,
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    *,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `grid_sample_3d`, from `grad_output` `[N, C, Do, Ho, Wo]`.

    Returns:
        The gradients of `input` and `grid`, each shaped like its input. The first is channels last if
        `input` is.
    """
    name = "grid_sample_3d_backward"
    check_tensors(name, input=input)
    modes = choice(name, "mode", mode, _MODES), choice(name, "padding_mode", padding_mode, _PADDING_MODES)
    needs = checked_mask(name, output_mask, 2)
    options = align_corners, *needs, is_channels_last(input), torch.are_deterministic_algorithms_enabled()
    return only_needed(_backward_op(grad_output, input, grid, *modes, *options), needs)


def _fake(input: Tensor, grid: Tensor, *options: int) -> Tensor:
    return input.new_empty(*input.shape[:2], *grid.shape[1:4])


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    input, grid = ctx.saved_tensors
    needs = ctx.needs_input_grad[:2]
    deterministic = torch.are_deterministic_algorithms_enabled()
    gradients = _backward_op(
        grad_output, input, grid, *ctx.options, *needs, is_channels_last(input), deterministic
    )
    return *only_needed(gradients, needs), None, None, None


def _fake_backward(grad_output: Tensor, input: Tensor, grid: Tensor, *options: bool) -> tuple[Tensor, ...]:
    needs_input, needs_grid, channels_last, _ = options[-4:]
    grad_input = fake_gradient(input, needs_input)
    if needs_input and channels_last:
        grad_input = torch.empty_like(grad_input, memory_format=torch.channels_last_3d)
    return grad_input, fake_gradient(grid, needs_grid)


_INPUTS = "Tensor input, Tensor grid, int mode, int padding_mode, bool align_corners"
_op = define_operator(f"grid_sample_3d({_INPUTS}) -> Tensor", _fake, save_inputs(2), _backward)
_backward_op = define_operator(
    f"_grid_sample_3d_backward(Tensor grad_output, {_INPUTS}, "
    "bool needs_input, bool needs_grid, bool channels_last, bool deterministic) -> (Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
