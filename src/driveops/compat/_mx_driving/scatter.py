"""mx_driving's three scatters, as reductions of rows into voxels.

An index outside raises, and `out` is always overwritten. The scatters read their indices on the host, so they
wait for a GPU and do not compile to one graph.
"""

import math

import torch
from torch import Tensor

from driveops import grad, voxel_reduce
from driveops.compat._common.arguments import Number, indices, integer, require_shape
from driveops.compat._common.group_indices import checked_groups


def _as_rows(values: Tensor, index: Tensor) -> Tensor:
    return values.reshape(index.numel(), math.prod(values.shape[index.ndim :]))


def _stored(result: Tensor, out: Tensor | None) -> Tensor:
    """Only the returned alias of `out` has a history, so the buffer can serve the next step too."""
    return result if out is None else out.detach().copy_(result)


def scatter_max(updates: Tensor, indices: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The maxima along axis 0, and int32 rows of `updates` that hold them, or N where none does.

    `out` takes part and is overwritten. A maximum of -inf, as of an empty group, becomes 0.

    Ties go to the lowest row, and in the original to the highest. It has a gradient at any rank.
    """
    name = "scatter_max"
    if updates.ndim == 0 or not updates.is_floating_point():
        raise ValueError(
            f"{name}: updates must be floating point [N, ...], got {updates.dtype} {list(updates.shape)}"
        )
    require_shape(name, "indices", indices, updates.shape[0])
    if out is not None:
        require_shape(name, "out", out, out.shape[0] if out.ndim else 1, *updates.shape[1:])
    indices, size = checked_groups(name, "indices", indices, None if out is None else out.shape[0])
    maxima, argmax = (
        result.view(size, *updates.shape[1:])
        for result in grad.voxel_reduce_with_argmax(_as_rows(updates, indices), indices, size)
    )
    from_updates = (argmax >= 0) & ~maxima.isneginf()
    if out is None:
        return maxima.where(from_updates, 0), argmax.where(from_updates, updates.shape[0])
    from_updates &= (maxima >= out) | maxima.isnan()
    others = out.detach().masked_fill(out.isneginf(), 0)
    return _stored(maxima.where(from_updates, others), out), argmax.where(from_updates, updates.shape[0])


def _scatter(
    name: str, mode: str, src: Tensor, index: Tensor, out: Tensor | None, dim: int, dim_size: Number | None
) -> Tensor:
    if index.ndim == 0 or index.shape != src.shape[: index.ndim]:
        raise ValueError(
            f"{name}: index must be of the leading sizes of src, {list(src.shape)}, got {list(index.shape)}"
        )
    if not -index.ndim <= dim < index.ndim:
        raise ValueError(f"{name}: dim must be one of the {index.ndim} axes of index, got {dim}")
    dim %= index.ndim
    before, after = src.shape[:dim], src.shape[dim + 1 :]
    size = None if dim_size is None else integer(dim_size)
    if out is not None:
        size = out.shape[dim] if out.ndim == src.ndim else src.shape[dim]
        require_shape(name, "out", out, *before, size, *after)
    index, size = checked_groups(name, "index", indices(index), size)

    # The output is [outer, size, inner] rows, where outer and inner are the other axes of index.
    outer, inner = math.prod(before), math.prod(index.shape[dim + 1 :])
    targets = index.reshape(outer, index.shape[dim], inner)
    if index.ndim > 1:
        first_rows = torch.arange(outer, device=index.device)[:, None, None] * size
        targets = (first_rows + targets) * inner + torch.arange(inner, device=index.device)
    rows, targets, num_targets = _as_rows(src, index), targets.flatten(), outer * size * inner
    if mode == "mean":
        reduced, counts = grad.voxel_reduce_with_counts(rows, targets, num_targets)
    elif src.is_floating_point():
        reduced = voxel_reduce(rows, targets, num_targets, mode="sum")
    else:  # a sum, exact in any order
        reduced = rows.new_zeros(num_targets, rows.shape[1]).index_add_(0, targets, rows)
    if out is not None:
        initial = out.detach().reshape(reduced.shape)
        reduced = reduced + (initial / counts.clamp(min=1)[:, None] if mode == "mean" else initial)
    return _stored(reduced.view(*before, size, *after), out)


def scatter_mean(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim: Number = 0, dim_size: Number | None = None
) -> Tensor:
    """`scatter_add`, divided by the number of values from `src` in each group that has any.

    `out` is added before the division.
    """
    if not src.is_floating_point():
        raise ValueError(f"scatter_mean: src must be floating point, got {src.dtype}")
    return _scatter("scatter_mean", "mean", src, index, out, integer(dim), dim_size)


def scatter_add(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim: Number = 0, dim_size: Number | None = None
) -> Tensor:
    """Sums along `dim`, onto `out` if given. `index` has the leading axes of `src`, `dim` among them.

    A negative `dim` counts from the last axis of `index`.
    """
    return _scatter("scatter_add", "sum", src, index, out, integer(dim), dim_size).to(src.dtype)


class ScatterMaxFunction:
    apply = staticmethod(scatter_max)


class ScatterMeanFunction:
    apply = staticmethod(scatter_mean)


class ScatterAddFunction:
    apply = staticmethod(scatter_add)
