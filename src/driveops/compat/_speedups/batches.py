"""Gets a library's lists and settings into the operators' tensors, without a wait for the GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def padded_boxes(boxes: Sequence[Tensor], labels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each sample's `(M_i, columns)` and `(M_i,)` as `(B, M, columns)` with zeros and `(B, M)` with -1."""
    return pad_sequence(list(boxes), batch_first=True), pad_sequence(list(labels), True, padding_value=-1)


def uploaded(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A few numbers as a tensor. `torch.tensor(values, device=device)` would wait for the GPU."""
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=True)
