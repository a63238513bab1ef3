from collections.abc import Sequence
from typing import Any

from torch import Tensor

from driveops._gradients import (
    Gradients,
    checked_mask,
    export_to_grad,
    fake_gradient,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import define_operator


def splat_gaussians(
    features: Tensor,
    means: Tensor,
    precisions: Tensor,
    opacities: Tensor,
    windows: Tensor,
    points: Tensor,
    *,
    occupancy: bool = False,
) -> Tensor:
    """Sums 3-D Gaussians into a grid of voxels, as GaussianFormer's `local_aggregate` does.

    A Gaussian adds `alpha * features` to each voxel of its window, and nothing to any other. Its alpha there
    is `opacity * exp(-d @ precision @ d / 2)`, where d is the voxel's point minus the mean. Alpha is not
    clamped. The arithmetic is float32, or float64 if the features are.

    Time follows the volumes of the windows, except that every tile of voxels within its length tests a long,
    thin one. On CUDA the backward pass gives each Gaussian one block, so the largest window sets its least
    time. Scratch memory follows the Gaussians and the grid, however large the windows are. Neither pass uses
    atomics.

    Args:
        features: `[B, G, C]`, floating point. B times G is at most 2^30.
        means: `[B, G, 3]`, floating point.
        precisions: `[B, G, 3, 3]`, floating point: the inverses of the covariances.
        opacities: `[B, G]`, floating point.
        windows: `[B, G, 6]`, int32 or int64: the first voxel along X, Y and Z, and then one past the last.
            A window may reach outside the grid. An empty one, such as all zeros, marks padding.
        points: `[X, Y, Z, 3]`, floating point: where each voxel is sampled, such as its centre, in the frame
            and unit of `means`. B times the number of voxels is at most 2^30.
        occupancy: whether to append a channel with `1 - prod(1 - alpha)`: the probability that any Gaussian
            occupies the voxel.

    Returns:
        `[B, X, Y, Z, C]`, or C + 1 channels with `occupancy`. It is contiguous, with the dtype of `features`.
            Differentiable once, in `features`, `means`, `precisions` and `opacities`.

    Example:
        >>> import torch
        >>> points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [2, 0, 0]]).view(3, 1, 1, 3)
        >>> means, precisions = torch.zeros(1, 1, 3), torch.eye(3).view(1, 1, 3, 3)
        >>> features, opacities = torch.tensor([[[200.0]]]), torch.tensor([[0.5]])
        >>> windows = torch.tensor([[[-1, -1, -1, 2, 2, 2]]])
        >>> voxels = splat_gaussians(features, means, precisions, opacities, windows, points)
        >>> voxels.flatten().round().tolist()
        [100.0, 61.0, 0.0]
    """
    voxels: Tensor = _op(features, means, precisions, opacities, windows, points, occupancy)
    return voxels


@export_to_grad
def splat_gaussians_backward(
    grad_output: Tensor,
    features: Tensor,
    means: Tensor,
    precisions: Tensor,
    opacities: Tensor,
    windows: Tensor,
    points: Tensor,
    *,
    occupancy: bool = False,
    output_mask: Sequence[bool] = (True, True, True, True),
) -> Gradients:
    """The gradients of `splat_gaussians`, from a `grad_output` with the shape of its result.

    Returns:
        The gradients of `features`, `means`, `precisions` and `opacities`. That of a precision is symmetric.
    """
    needs = checked_mask("splat_gaussians_backward", output_mask, 4)
    inputs = features, means, precisions, opacities, windows, points
    return only_needed(_backward_op(grad_output, *inputs, occupancy, *needs), needs)


def _fake(features: Tensor, *others: Any) -> Tensor:
    points, occupancy = others[4:]
    return features.new_empty(features.shape[0], *points.shape[:3], features.shape[2] + int(occupancy))


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    needs = ctx.needs_input_grad[:4]
    gradients = _backward_op(grad_output, *ctx.saved_tensors, *ctx.options, *needs)
    return *only_needed(gradients, needs), None, None, None


def _fake_backward(grad_output: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, others[:4], others[7:]))


_INPUTS = (
    "Tensor features, Tensor means, Tensor precisions, Tensor opacities, Tensor windows, Tensor points, "
    "bool occupancy"
)
_op = define_operator(f"splat_gaussians({_INPUTS}) -> Tensor", _fake, save_inputs(6), _backward)
_backward_op = define_operator(
    f"_splat_gaussians_backward(Tensor grad_output, {_INPUTS}, bool needs_features, bool needs_means, "
    "bool needs_precisions, bool needs_opacities) -> (Tensor, Tensor, Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
