"""Before torch 1.13, a tensor on the CPU could be indexed with one on the GPU."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from driveops.compat._common.replacing import Overlay


class _Range(Tensor):
    """Only an indexing that would raise is changed. Every result is a plain tensor."""

    __torch_function__ = torch.nn.Parameter.__torch_function__

    def __getitem__(self, index: Any) -> Tensor:
        values = self.as_subclass(Tensor)
        return (values.to(index.device) if isinstance(index, Tensor) and self.is_cpu else values)[index]


def let_ranges_follow_their_index(module: ModuleType) -> None:
    if vars(module).get("torch") is torch:
        vars(module)["torch"] = Overlay(torch, range=_range)


def _range(*arguments: Any, **keywords: Any) -> Tensor:
    return torch.range(*arguments, **keywords).as_subclass(_Range)
