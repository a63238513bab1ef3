"""GaussianFormer's `local_aggregate._C`. Natively `splat_gaussians`.

`inverses` are the inverse covariances as xx, yy, zz, xy, yz, xz. A Gaussian counts in the voxels that are at
most its radius from its own, along each axis. There may be any number of channels. Points that share a voxel
all add to the gradients, and each further point of the fullest voxel costs another pass over the grid.
"""

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, integers, require_shape
from driveops.compat._gaussianformer.splatting import (
    Samples,
    check_inputs,
    gradient_of_entries,
    matrices,
    windows_of,
)

__all__ = ["local_aggregate", "local_aggregate_backward"]


@torch.no_grad()
def local_aggregate(
    pts: Tensor,
    points_int: Tensor,
    means: Tensor,
    means_int: Tensor,
    opacities: Tensor,
    semantics: Tensor,
    radii: Tensor,
    inverses: Tensor,
    size_x: Number,
    size_y: Number,
    size_z: Number,
    /,
) -> tuple[int, Tensor, Tensor, Tensor, Tensor]:
    """Returns the number of pairs, logits `[N, C]`, and three buffers for the backward pass."""
    name, grid_size = "local_aggregate", integers(size_x, size_y, size_z)
    check_inputs(name, pts, points_int, means, opacities, semantics, inverses)
    windows, num_pairs = windows_of(name, means, means_int, radii, grid_size)
    samples = Samples(name, pts, points_int, grid_size)
    logits = samples.splat(semantics, means, matrices(inverses), opacities, windows)
    return num_pairs, logits, windows, windows.new_empty(0), windows.new_empty(0)


@torch.no_grad()
def local_aggregate_backward(
    windows: Tensor,
    binning_buffer: Tensor,
    image_buffer: Tensor,
    size_x: Number,
    size_y: Number,
    size_z: Number,
    num_rendered: int,
    means: Tensor,
    pts: Tensor,
    points_int: Tensor,
    inverses: Tensor,
    opacities: Tensor,
    semantics: Tensor,
    out_grad: Tensor,
    /,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the gradients of `means`, `opacities`, `semantics` and `inverses`."""
    name = "local_aggregate_backward"
    check_inputs(name, pts, points_int, means, opacities, semantics, inverses)
    require_shape(name, "out_grad", out_grad, len(pts), semantics.shape[1])
    samples = Samples(name, pts, points_int, integers(size_x, size_y, size_z))
    grad_semantics, grad_means, grad_precisions, grad_opacities = samples.gradients(
        out_grad, semantics, means, matrices(inverses), opacities, windows
    )
    return grad_means, grad_opacities, grad_semantics, gradient_of_entries(grad_precisions)
