"""spconv's containers, and its layers without weights."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from driveops import sparse
from driveops.compat._spconv.tensor import SparseConvTensor, sparse_add


class SparseModule(sparse.SparseModule):
    """The base of the modules that take a sparse tensor."""

    # It is a class of its own, since mmdetection3d rewrites how this one loads weights.
    name: str | None = None

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, sparse.SparseModule)


def is_sparse_conv(module: nn.Module) -> bool:
    return isinstance(module, sparse.SparseConvolution)


class SparseSequential(sparse.SparseSequential, SparseModule):
    """It also runs its ordinary modules on a tensor without sites. The original skips them, which leaves
    that rank's parameters without gradients."""


class Identity(nn.Identity):
    pass


class ToDense(SparseModule, sparse.ToDense):
    pass


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


class _OnFeatures(sparse.SparseModule):
    def forward(self, input: SparseConvTensor | Tensor) -> Any:
        if isinstance(input, sparse.SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


class ConcatTable(SparseModule):
    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]


class JoinTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat([each.features for each in input], dim=1))


class AddTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return functools.reduce(operator.add, input)


class AddTableMisaligned(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)
