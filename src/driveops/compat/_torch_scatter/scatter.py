"""Natively `voxel_reduce`. Integers are reduced exactly, by torch.

An index outside the output raises. To check that, each call reads the range of `index` on the host, so it
waits for a GPU.
"""

import torch
from torch import Tensor

from driveops import grad, voxel_reduce
from driveops.compat._common.arguments import Number, require_choice, widened
from driveops.compat._torch_scatter.groups import Groups
from driveops.compat._tracing import is_exporting

REDUCTIONS = "sum", "add", "mean", "min", "max"


def _sums(groups: Groups, rows: Tensor) -> Tensor:
    if rows.is_floating_point():
        return voxel_reduce(rows, groups.indices, groups.count, mode="sum")
    return rows.new_zeros(groups.count, rows.shape[1]).index_add_(0, groups.indices, rows)


def _maxima(groups: Groups, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The maxima, and the first rows that have them. An empty group gives 0, and row -1."""
    if rows.is_floating_point():
        maxima, argmax = grad.voxel_reduce_with_argmax(rows, groups.indices, groups.count)
        return maxima, argmax
    sizes, targets = (groups.count, rows.shape[1]), groups.indices.long()[:, None].expand_as(rows)
    maxima = rows.new_zeros(sizes).scatter_reduce_(0, targets, rows, "amax", include_self=False)
    numbers = torch.arange(rows.shape[0], device=rows.device)[:, None]
    candidates = numbers.where(rows == maxima[groups.indices], rows.shape[0])
    argmax = targets.new_full(sizes, -1).scatter_reduce_(0, targets, candidates, "amin", include_self=False)
    return maxima, argmax


def _reversed(values: Tensor) -> Tensor:
    """Reverses their order, and is its own inverse. Negation would overflow for integers."""
    return -values if values.is_floating_point() else ~values


def _extrema(
    reduce: str, src: Tensor, index: Tensor, dim: Number, out: Tensor | None, dim_size: Number | None
) -> tuple[Tensor, Tensor]:
    name = f"scatter_{reduce}"
    if src.dtype == torch.bool or src.is_complex():
        raise ValueError(f"{name}: src must be of integers or floating point, got {src.dtype}")
    groups = Groups(name, src, index, dim, out, dim_size)
    maxima, rows = _maxima(groups, groups.rows if reduce == "max" else _reversed(groups.rows))
    values = groups.as_output(maxima if reduce == "max" else _reversed(maxima))
    positions = groups.as_output(groups.positions(rows))
    # The original starts from this number, and takes a group that stays there for empty.
    lowest = torch.finfo(src.dtype).min if src.is_floating_point() else torch.iinfo(src.dtype).min
    can_look = out is None and not is_exporting()
    if can_look and (rows.numel() == 0 or (rows.min() >= 0) & (maxima.detach().min() > lowest)):
        return values, positions  # as in the models, where masking would take longer than reducing
    is_found = groups.as_output((rows >= 0) & ~(maxima <= lowest))
    if out is None:
        out = values.where(is_found, 0)
    else:
        is_found = is_found & ~(values <= out if reduce == "max" else values >= out)
        out.copy_(values.where(is_found, out))
    return out, positions.where(is_found, src.shape[int(dim)])


def scatter_sum(
    src: Tensor, index: Tensor, dim: Number = -1, out: Tensor | None = None, dim_size: Number | None = None
) -> Tensor:
    """Sums along `dim`, onto `out` if given. An `index` of several axes has the leading axes of `src`."""
    groups = Groups("scatter_sum", src, index, dim, out, dim_size)
    sums = groups.as_output(_sums(groups, groups.rows))
    return sums if out is None else out.add_(sums)


scatter_add = scatter_sum


def scatter_mean(
    src: Tensor, index: Tensor, dim: Number = -1, out: Tensor | None = None, dim_size: Number | None = None
) -> Tensor:
    """An empty group gives 0. `out` is added before the division, which rounds integers down."""
    groups = Groups("scatter_mean", src, index, dim, out, dim_size)
    if src.is_floating_point() and out is None:
        return groups.as_output(voxel_reduce(groups.rows, groups.indices, groups.count, mode="mean"))
    wide, rounding = (torch.float32, None) if src.is_floating_point() else (torch.int64, "floor")
    sums = _sums(groups, groups.rows.to(torch.promote_types(src.dtype, wide)))
    sizes, sums = groups.as_output(groups.sizes().expand_as(sums)), groups.as_output(sums)
    means = (sums if out is None else sums + out).div(sizes, rounding_mode=rounding)
    return means.to(src.dtype) if out is None else out.copy_(means)


def scatter_max(
    src: Tensor, index: Tensor, dim: Number = -1, out: Tensor | None = None, dim_size: Number | None = None
) -> tuple[Tensor, Tensor]:
    """The maxima, and the first positions along `dim` that have them. Only those get a gradient.

    A group that is empty or all -inf gives 0, at position `src.size(dim)`. `out` takes part and wins ties.
    """
    return _extrema("max", src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor, index: Tensor, dim: Number = -1, out: Tensor | None = None, dim_size: Number | None = None
) -> tuple[Tensor, Tensor]:
    """As `scatter_max`, for the minima."""
    return _extrema("min", src, index, dim, out, dim_size)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: Number = -1,
    out: Tensor | None = None,
    dim_size: Number | None = None,
    reduce: str = "sum",
) -> Tensor:
    """One of the above, without positions. `reduce="mul"` is not provided."""
    require_choice("scatter", "reduce", reduce, REDUCTIONS)
    if reduce in ("min", "max"):
        return _extrema(reduce, src, index, dim, out, dim_size)[0]
    return (scatter_mean if reduce == "mean" else scatter_sum)(src, index, dim, out, dim_size)


def scatter_softmax(src: Tensor, index: Tensor, dim: Number = -1, dim_size: Number | None = None) -> Tensor:
    """The softmax within each group, in the shape of `src`."""
    groups = Groups("scatter_softmax", src, index, dim, None, dim_size)
    rows = widened("scatter_softmax", "src", groups.rows)
    maxima = voxel_reduce(rows.detach(), groups.indices, groups.count)
    powers = (rows - maxima.index_select(0, groups.indices)).exp()
    return groups.as_source(powers / _sums(groups, powers).index_select(0, groups.indices)).to(src.dtype)
