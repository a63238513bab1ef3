"""GaussianFormer-2's `local_aggregate_prob._C` and `local_aggregate_prob_fast._C`, whose radii are `[G, 3]`.

Natively `splat_gaussians` with `occupancy=True`. The logits are the mean of the semantics, weighted by each
Gaussian's probability density times its opacity. Where those weights sum to 1e-9 or less, all classes but the
last are equally likely. `bin_logits` and `density` ignore the opacities. Determinants are taken in float64.
"""

import math

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, integers, require_shape, widened
from driveops.compat._gaussianformer.splatting import (
    Samples,
    check_inputs,
    gradient_of_entries,
    matrices,
    windows_of,
)
from driveops.interop import needs_float64

__all__ = ["local_aggregate", "local_aggregate_backward"]

_MIN_PROBABILITY = 1e-9


def _peaks(precisions: Tensor) -> tuple[Tensor, Tensor]:
    """Each normal density at its mean, `[G]`, and its derivative by the precision, `[G, 3, 3]`."""
    wide = precisions.double()
    cofactors = torch.linalg.cross(wide.roll(-1, 1), wide.roll(-2, 1))
    determinants = (cofactors[:, 0] * wide[:, 0]).sum(dim=1)
    peaks = (determinants / (2 * math.pi) ** 3).sqrt()
    return peaks, cofactors * (peaks / (2 * determinants))[:, None, None]


def _features(semantics: Tensor, weights: Tensor) -> Tensor:
    """`[G, C + 2]`, whose sums are the logits' numerators, their denominator, and the density."""
    column = weights.to(semantics.dtype)[:, None]
    return torch.cat([semantics * column, column, torch.ones_like(column)], dim=1)


@torch.no_grad()
@needs_float64
def local_aggregate(
    pts: Tensor,
    points_int: Tensor,
    means: Tensor,
    means_int: Tensor,
    opas: Tensor,
    semantics: Tensor,
    radii: Tensor,
    inverses: Tensor,
    size_x: Number,
    size_y: Number,
    size_z: Number,
    /,
) -> tuple[int, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns the number of pairs, `logits`, `bin_logits`, `density`, `probability` and three buffers."""
    name, grid_size = "local_aggregate", integers(size_x, size_y, size_z)
    check_inputs(name, pts, points_int, means, opas, semantics, inverses)
    windows, num_pairs = windows_of(name, means, means_int, radii, grid_size)
    precisions = matrices(inverses)
    features = _features(widened(name, "semantics", semantics), _peaks(precisions)[0] * opas)
    sums = Samples(name, pts, points_int, grid_size).splat(
        features, means, precisions, torch.ones_like(opas), windows, occupancy=True
    )
    probability, density, bin_logits = (column.clone() for column in sums[:, -3:].unbind(dim=1))
    uniform = sums.new_zeros(semantics.shape[1])
    uniform[:-1] = 1 / max(len(uniform) - 1, 1)
    logits = torch.where(
        probability[:, None] > _MIN_PROBABILITY, sums[:, :-3] / probability[:, None], uniform
    )
    unused = windows.new_empty(0)
    return num_pairs, logits, bin_logits, density, probability, windows, unused, unused


@torch.no_grad()
@needs_float64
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
    opas: Tensor,
    semantics: Tensor,
    logits: Tensor,
    bin_logits: Tensor,
    density: Tensor,
    probability: Tensor,
    logits_grad: Tensor,
    bin_logits_grad: Tensor,
    density_grad: Tensor,
    /,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the gradients of `means`, `opas`, `semantics` and `inverses`."""
    name = "local_aggregate_backward"
    check_inputs(name, pts, points_int, means, opas, semantics, inverses)
    for argument, rows in {"logits": logits, "logits_grad": logits_grad}.items():
        require_shape(name, argument, rows, len(pts), semantics.shape[1])
    columns = {"probability": probability, "bin_logits_grad": bin_logits_grad, "density_grad": density_grad}
    for argument, column in columns.items():
        require_shape(name, argument, column, len(pts))

    grad_sums = torch.where(probability[:, None] > _MIN_PROBABILITY, logits_grad / probability[:, None], 0)
    upstream = torch.column_stack(
        [grad_sums, -(grad_sums * logits).sum(dim=1), density_grad, bin_logits_grad]
    )
    precisions = matrices(inverses)
    peaks, peak_slopes = _peaks(precisions)
    features = _features(widened(name, "semantics", semantics), peaks * opas)
    grad_features, grad_means, grad_precisions, _ = Samples(
        name, pts, points_int, integers(size_x, size_y, size_z)
    ).gradients(upstream, features, means, precisions, torch.ones_like(opas), windows, occupancy=True)
    grad_weights = (grad_features[:, :-2] * semantics).sum(dim=1) + grad_features[:, -2]
    grad_precisions += (grad_weights * opas)[:, None, None] * peak_slopes
    return (
        grad_means,
        (grad_weights * peaks).to(opas.dtype),
        (grad_features[:, :-2] * features[:, -2:-1]).to(semantics.dtype),
        gradient_of_entries(grad_precisions),
    )
