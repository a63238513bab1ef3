"""Reductions of consecutive elements, along the last axis of `index` or `indptr`."""

import torch
from torch import Tensor

from driveops import segment_reduce
from driveops.compat._common.arguments import Number, require_choice, require_shape
from driveops.compat._torch_scatter.groups import as_rows, from_rows, require_integers
from driveops.compat._torch_scatter.scatter import REDUCTIONS, scatter


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: Number | None = None, reduce: str = "sum"
) -> Tensor:
    """The same as `scatter`, so `index` need not be sorted."""
    require_choice("segment_coo", "reduce", reduce, REDUCTIONS)
    return scatter(src, index, index.ndim - 1, out, dim_size, reduce)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Natively `segment_reduce`. An empty segment gives 0, and `out` is overwritten.

    A mean of integers is rounded towards 0. An `indptr` that is unsorted or outside `src` raises, or on CUDA
    may give NaN.
    """
    name = "segment_csr"
    require_choice(name, "reduce", reduce, REDUCTIONS)
    require_integers(name, "indptr", indptr)
    leading = zip(indptr.shape[:-1], src.shape, strict=False)
    if not 1 <= indptr.ndim <= src.ndim or any(own not in (1, size) for own, size in leading):
        raise ValueError(
            f"{name}: indptr must broadcast to the leading axes of src, {list(src.shape)}, "
            f"got {list(indptr.shape)}"
        )
    if indptr.shape[-1] == 0:
        indptr = indptr.new_zeros(*indptr.shape[:-1], 1)
    if src.is_floating_point() and indptr.numel() == indptr.shape[-1]:
        dim, mode = indptr.ndim - 1, "sum" if reduce == "add" else reduce
        result = from_rows(segment_reduce(as_rows(src, dim), indptr.flatten(), mode=mode), src, dim)
    else:
        result = _by_scatter(src, indptr, reduce)
    if out is None:
        return result
    require_shape(name, "out", out, *result.shape)
    return out.copy_(result)


def _by_scatter(src: Tensor, indptr: Tensor, reduce: str) -> Tensor:
    """For integers, and for offsets that differ between samples."""
    dim = indptr.ndim - 1
    length, sizes = src.shape[dim], indptr.diff()
    if ((indptr < 0) | (indptr > length)).any() | (sizes < 0).any():
        raise ValueError(f"segment_csr: indptr must be sorted, and from 0 to {length}")
    positions = torch.arange(length, device=indptr.device).expand(*indptr.shape[:-1], length)
    # The first and the last group take what is outside all segments.
    index = torch.searchsorted(indptr.contiguous(), positions.contiguous(), right=True)
    truncates = reduce == "mean" and not src.is_floating_point()
    values, reduce = (src.long(), "sum") if truncates else (src, reduce)
    result = scatter(values, index, dim, None, indptr.shape[-1] + 1, reduce).narrow(dim, 1, sizes.shape[-1])
    if truncates:
        divisors = sizes.clamp(min=1).reshape(sizes.shape + (1,) * (src.ndim - indptr.ndim))
        result = result.div(divisors, rounding_mode="trunc").to(src.dtype)
    return result.contiguous()
