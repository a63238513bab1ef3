"""Between a padded batch and the rows that are not padding."""

import torch
from torch import Tensor
from torch.nn import functional

from driveops.compat._common.arguments import require_shape


def unpad_input(hidden_states: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    """The rows where the mask is set, their indices, the samples' offsets and the longest length.

    From 2.7 on, flash_attn gives a fifth result.
    """
    require_shape("unpad_input", "attention_mask", attention_mask, *hidden_states.shape[:2])
    is_kept = attention_mask.bool()
    indices, lengths = is_kept.flatten().nonzero()[:, 0], is_kept.sum(dim=1)
    offsets = functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    rows = index_first_axis(hidden_states.flatten(0, 1), indices)
    return rows, indices, offsets, max(lengths.tolist(), default=0)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    padded = hidden_states.new_zeros(batch, seqlen, *hidden_states.shape[1:])
    padded.flatten(0, 1).index_copy_(0, indices.long(), hidden_states)
    return padded


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)
