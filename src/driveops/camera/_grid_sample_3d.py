from typing import Any

import torch
from torch import Tensor

from driveops._arguments import choice
from driveops._gradients import fake_gradient, is_channels_last, only_needed, refuse_second_order, save_inputs
from driveops._operator import define_operator


def grid_sample_3d(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Samples volumes at the points of a grid, as `torch.nn.functional.grid_sample` does for 5-D input.

    Unlike there, positions and sums use float32 or more for half types, and the grid may have a dtype of
    its own. A point with a NaN coordinate gives 0 and zero gradients, as does an infinite one unless the
    padding is `"border"`. Results do not depend on the number of threads. On CUDA the input's gradient is
    repeatable under `torch.use_deterministic_algorithms(True)`, and all else always.

    Args:
        input: `[N, C, D, H, W]`, floating point. It is never copied, whatever its strides.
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
    sampled: Tensor = _forward(
        input,
        grid,
        choice("grid_sample_3d", "mode", mode, ("bilinear", "nearest")),
        choice("grid_sample_3d", "padding_mode", padding_mode, ("zeros", "border", "reflection")),
        align_corners,
    )
    return sampled


def _fake(input: Tensor, grid: Tensor, *options: int) -> Tensor:
    return input.new_empty(*input.shape[:2], *grid.shape[1:4])


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    input, grid = ctx.saved_tensors
    needs = ctx.needs_input_grad[:2]
    deterministic = torch.are_deterministic_algorithms_enabled()
    gradients = _backward(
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
_forward = define_operator(f"grid_sample_3d({_INPUTS}) -> Tensor", _fake, save_inputs(2), _differentiate)
_backward = define_operator(
    f"_grid_sample_3d_backward(Tensor grad_output, {_INPUTS}, "
    "bool needs_input, bool needs_grid, bool channels_last, bool deterministic) -> (Tensor, Tensor)",
    _fake_backward,
    backward=refuse_second_order,
)
