"""Torch's `scaled_dot_product_attention`, in one call for all samples of the same lengths.

Any floating-point dtype, head size and device works. Keys and values may have fewer heads than the queries.
A query that sees no key gives 0. The offsets are read on the host, which waits for a GPU, and the longest
lengths are not used. The arguments after `causal`, such as `window_size`, are not provided.
"""

from collections import defaultdict
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from driveops.compat._common.arguments import Number, require_axes
from driveops.compat._flash_attn.masks import causal_mask, ragged_mask
from driveops.compat._tracing import is_exporting


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """On `[B, S, H, D]`. `causal` aligns the last query with the last key, as from flash_attn 2.1 on."""
    name = "flash_attn_func"
    require_axes(name, q=(q, "B, Sq, H, D"), k=(k, "B, Sk, Hk, D"), v=(v, "B, Sk, Hk, D"))
    _check(name, q, k, v, dropout_p)
    return _attend(q, k, v, dropout_p, softmax_scale, "last" if causal else None)


def flash_attn_qkvpacked_func(
    qkv: Tensor, dropout_p: float = 0.0, softmax_scale: float | None = None, causal: bool = False
) -> Tensor:
    require_axes("flash_attn_qkvpacked_func", qkv=(qkv, "B, S, 3, H, D"))
    q, k, v = qkv.unbind(2)
    return flash_attn_func(q, k, v, dropout_p, softmax_scale, causal)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: Number,
    max_seqlen_k: Number,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """`causal` aligns a sample's last query with its last key, as from flash_attn 2.1 on."""
    name, alignment = "flash_attn_varlen_kvpacked_func", "last" if causal else None
    return _attend_ragged(name, q, kv, cu_seqlens_q, cu_seqlens_k, dropout_p, softmax_scale, alignment)


def flash_attn_unpadded_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: Number,
    max_seqlen_k: Number,
    dropout_p: float,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """`causal` aligns a sample's first query with its first key, as in flash_attn 1, which has this name."""
    name, alignment = "flash_attn_unpadded_kvpacked_func", "first" if causal else None
    return _attend_ragged(name, q, kv, cu_seqlens_q, cu_seqlens_k, dropout_p, softmax_scale, alignment)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: Number,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    name, alignment = "flash_attn_varlen_qkvpacked_func", "first" if causal else None
    require_axes(name, qkv=(qkv, "T, 3, H, D"))
    q, kv = qkv[:, 0], qkv[:, 1:]
    return _attend_ragged(name, q, kv, cu_seqlens, cu_seqlens, dropout_p, softmax_scale, alignment)


flash_attn_unpadded_qkvpacked_func = flash_attn_varlen_qkvpacked_func


def _attend_ragged(
    name: str,
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    dropout_p: float,
    scale: float | None,
    alignment: str | None,
) -> Tensor:
    require_axes(name, q=(q, "Tq, H, D"), kv=(kv, "Tk, 2, Hk, D"))
    require_axes(name, cu_seqlens_q=(cu_seqlens_q, "B + 1"), cu_seqlens_k=(cu_seqlens_k, "B + 1"))
    _check(name, q, kv, kv, dropout_p)
    if is_exporting():
        mask = ragged_mask(name, q, kv, cu_seqlens_q, cu_seqlens_k, alignment)
        return _attend_masked(q[None], kv[None, :, 0], kv[None, :, 1], mask, dropout_p, scale)[0]
    query_counts = _lengths(name, "cu_seqlens_q", cu_seqlens_q, len(q))
    key_counts = _lengths(name, "cu_seqlens_k", cu_seqlens_k, len(kv))
    batches: dict[tuple[int, int], list[int]] = defaultdict(list)
    for sample, lengths in enumerate(zip(query_counts, key_counts, strict=True)):
        batches[lengths].append(sample)

    def attend(queries: Tensor, pairs: Tensor) -> Tensor:
        return _attend(queries, pairs[:, :, 0], pairs[:, :, 1], dropout_p, scale, alignment)

    if len(batches) <= 1:  # which needs no copy
        (query_count, key_count), batch_size = next(iter(batches), (0, 0)), len(query_counts)
        batch = q.unflatten(0, (batch_size, query_count)), kv.unflatten(0, (batch_size, key_count))
        return attend(*batch).flatten(0, 1)
    inputs, results = (q.split(query_counts), kv.split(key_counts)), dict[int, Tensor]()
    with torch.autocast(q.device.type, enabled=False):  # under which `stack` refuses the other half type
        for samples in batches.values():
            stacked = (torch.stack([parts[sample] for sample in samples]) for parts in inputs)
            results.update(zip(samples, attend(*stacked).unbind(), strict=True))
        return torch.cat([results[sample] for sample in sorted(results)])


def _attend(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, scale: float | None, alignment: str | None
) -> Tensor:
    """On `[B, S, H, D]`. `alignment` names the query and key that a causal mask's diagonal goes through."""
    if alignment is not None and is_exporting():
        return _attend_masked(q, k, v, causal_mask(q, k, alignment), dropout_p, scale)
    q, k, v = _by_head(q, k, v)
    lead = k.shape[2] - q.shape[2] if alignment == "last" else 0  # query i sees the keys up to i + lead
    blind = max(-lead, 0)
    q, mask = q[:, :, blind:], None
    if lead > 0:
        mask = q.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(lead)
    is_causal = alignment is not None and mask is None
    with torch.autocast(q.device.type, enabled=False):
        if q.numel() == 0 or k.numel() == 0:
            result = q @ k.mT @ v  # zeros that have gradients
        else:
            result = functional.scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal, scale=scale)
    if blind:
        result = functional.pad(result, (0, 0, blind, 0))
    return result.transpose(1, 2).contiguous()


def _attend_masked(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout_p: float, scale: float | None
) -> Tensor:
    """A query that sees no key gives zeros."""
    sees = mask.any(dim=1, keepdim=True)
    result = functional.scaled_dot_product_attention(*_by_head(q, k, v), mask | ~sees, dropout_p, scale=scale)
    return result.where(sees, 0).transpose(1, 2).contiguous()


def _by_head(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`[B, H, S, D]` each, with the queries' number of heads."""
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    if (repeats := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(repeats, dim=1), v.repeat_interleave(repeats, dim=1)
    return q, k, v


def _check(name: str, q: Tensor, k: Tensor, v: Tensor, dropout_p: float) -> None:
    if not q.is_floating_point() or not q.dtype == k.dtype == v.dtype:
        dtypes = f"{q.dtype}, {k.dtype} and {v.dtype}"
        raise ValueError(f"{name}: queries, keys and values must have one floating-point dtype, got {dtypes}")
    heads, key_heads = q.shape[-2], k.shape[-2]
    if not 0 < key_heads <= heads or heads % key_heads:
        raise ValueError(f"{name}: the keys' heads must divide the queries' {heads}, got {key_heads}")
    if not 0 <= dropout_p < 1:
        raise ValueError(f"{name}: dropout_p must be at least 0 and below 1, got {dropout_p}")


def _lengths(name: str, argument: str, offsets: Tensor, rows: int) -> list[int]:
    if offsets.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name}: {argument} must be int32 or int64, got {offsets.dtype}")
    bounds = offsets.tolist()
    lengths = [end - start for start, end in pairwise(bounds)]
    if bounds[:1] != [0] or bounds[-1] != rows or min(lengths, default=0) < 0:
        raise ValueError(f"{name}: {argument} must rise from 0 to {rows}, got {offsets}")
    return lengths
