"""The self-attention layers of flash_attn 1. Their state dicts load."""

import torch
from torch import Tensor, nn

from driveops.compat._flash_attn.attention import flash_attn_qkvpacked_func, flash_attn_varlen_qkvpacked_func
from driveops.compat._flash_attn.padding import pad_input, unpad_input


class FlashAttention(nn.Module):
    """`key_padding_mask` is set for the tokens to keep, and the others give 0."""

    def __init__(self, softmax_scale: float | None = None, attention_dropout: float = 0.0) -> None:
        super().__init__()
        self.softmax_scale, self.dropout_p = softmax_scale, attention_dropout

    def forward(
        self,
        qkv: Tensor,
        key_padding_mask: Tensor | None = None,
        causal: bool = False,
        cu_seqlens: Tensor | None = None,
        max_s: int | None = None,
        need_weights: bool = False,
    ) -> tuple[Tensor, None]:
        if need_weights:
            raise ValueError("FlashAttention: need_weights must be False, got True")
        options = self.dropout_p if self.training else 0.0, self.softmax_scale, causal
        if cu_seqlens is not None:
            return flash_attn_varlen_qkvpacked_func(qkv, cu_seqlens, max_s or 0, *options), None
        if key_padding_mask is None:
            return flash_attn_qkvpacked_func(qkv, *options), None
        rows, indices, offsets, longest = unpad_input(qkv, key_padding_mask)
        attended = flash_attn_varlen_qkvpacked_func(rows, offsets, longest, *options)
        return pad_input(attended, indices, qkv.shape[0], qkv.shape[1]), None


class FlashMHA(nn.Module):
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        bias: bool = True,
        batch_first: bool = True,
        attention_dropout: float = 0.0,
        causal: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not batch_first:
            raise ValueError("FlashMHA: batch_first must be True, got False")
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"FlashMHA: num_heads must divide embed_dim, {embed_dim}, got {num_heads}")
        self.embed_dim, self.num_heads, self.causal = embed_dim, num_heads, causal
        self.head_dim = embed_dim // num_heads
        self.Wqkv = nn.Linear(embed_dim, 3 * embed_dim, bias, device, dtype)
        self.inner_attn = FlashAttention(attention_dropout=attention_dropout)
        self.out_proj = nn.Linear(embed_dim, embed_dim, bias, device, dtype)

    def forward(
        self, x: Tensor, key_padding_mask: Tensor | None = None, need_weights: bool = False
    ) -> tuple[Tensor, None]:
        qkv = self.Wqkv(x).unflatten(-1, (3, self.num_heads, self.head_dim))
        attended, _ = self.inner_attn(qkv, key_padding_mask, self.causal, need_weights=need_weights)
        return self.out_proj(attended.flatten(-2)), None
