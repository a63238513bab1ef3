"""Masks for an exported graph, which cannot branch on the lengths of its samples."""

import torch
from torch import Tensor

from driveops.compat._common.content import required


def causal_mask(q: Tensor, k: Tensor, alignment: str) -> Tensor:
    """`[Sq, Sk]` for `[B, S, H, D]`."""
    queries, keys = (torch.arange(each.shape[1], device=each.device) for each in (q, k))
    return keys <= queries[:, None] + (k.shape[1] - q.shape[1] if alignment == "last" else 0)


def ragged_mask(
    name: str, q: Tensor, kv: Tensor, query_offsets: Tensor, key_offsets: Tensor, alignment: str | None
) -> Tensor:
    """`[Tq, Tk]`: a query sees the keys of its sample."""
    query_samples, queries = _places(name, "cu_seqlens_q", query_offsets, q.shape[0], alignment)
    key_samples, keys = _places(name, "cu_seqlens_k", key_offsets, kv.shape[0], alignment)
    mask = key_samples == query_samples[:, None]
    return mask if alignment is None else mask & (keys <= queries[:, None])


def _places(name: str, argument: str, offsets: Tensor, count: int, alignment: str | None) -> list[Tensor]:
    """Each row's sample, and its position from that sample's start or end."""
    is_bad = (offsets[0] != 0) | (offsets[-1] != count) | (offsets.diff() < 0).any()
    offsets = required(offsets, is_bad, f"{name}: {argument} must rise from 0 to the number of rows")
    rows = torch.arange(count, device=offsets.device)
    samples = (rows[:, None] >= offsets[1:-1]).sum(dim=1)
    return [samples, rows - offsets[samples + 1 if alignment == "last" else samples]]
