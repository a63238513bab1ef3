"""The base of the sparse layers, and their container."""

from typing import Any

import torch
from torch import nn

from driveops._torch_internals import BatchNorm, check, guard_or_true
from driveops.sparse._padded_batch_norm import padded_batch_norm, takes_statistics
from driveops.sparse._tensor import SparseConvTensor


class SparseModule(nn.Module):
    """The base of a module to which `SparseSequential` gives the sparse tensor, and not just its features."""


class SparseSequential(nn.Sequential, SparseModule):
    """`nn.Sequential`, in which ordinary modules such as `BatchNorm1d` and `ReLU` act on the features.

    Example:
        >>> import torch
        >>> from driveops.sparse import SubMConv2d
        >>> block = SparseSequential(SubMConv2d(1, 8, 3), nn.ReLU())
        >>> block(SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1, 2]]), [4, 4], 1))
        SparseConvTensor(features=[1, 8], spatial_shape=[4, 4], batch_size=1)
    """

    def __init__(self, *modules: Any, **named_modules: nn.Module) -> None:
        super().__init__(*modules)
        for name, module in named_modules.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"SparseSequential: name must be new, got {name!r}")
        self.add_module(name, module)

    def __add__(self, other: nn.Sequential) -> "SparseSequential":
        return type(self)(*self, *other)

    def __mul__(self, count: int) -> "SparseSequential":
        return type(self)(*super().__mul__(count))

    def forward(self, input: Any) -> Any:
        for module in self:
            if isinstance(input, SparseConvTensor) and not isinstance(module, SparseModule):
                input = input.replace_feature(apply_to_rows(module, input))
            else:
                input = module(input)
        return input


def apply_to_rows(module: nn.Module, input: SparseConvTensor) -> Any:
    """A batch norm asks whether it has any rows, and in training whether it has several. After a strided
    layer the compiler cannot know, so its graph takes that for granted, and checks it when it runs."""
    features = input.features
    if input.padded:
        if isinstance(module, BatchNorm) and takes_statistics(module):
            return padded_batch_norm(module, features, input._coords()[:, 0] >= 0)
        if any(isinstance(inner, BatchNorm) and takes_statistics(inner) for inner in module.modules()):
            raise ValueError(
                "SparseSequential: a batch norm that trains on a padded tensor must be its own child, got "
                f"one inside {type(module).__name__}, whose statistics would include the padding"
            )
    if torch.compiler.is_compiling() and isinstance(module, BatchNorm):
        has_enough = features.shape[0] > int(module.training)
        if guard_or_true(has_enough):
            check(has_enough)
    return module(features)
