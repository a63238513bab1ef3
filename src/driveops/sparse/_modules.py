"""The base of the sparse layers, and their container."""

from typing import Any

import torch
from torch import nn

from driveops._torch_internals import BatchNorm, check, guard_or_true
from driveops.sparse._padded_batch_norm import padded_batch_norm, uses_batch_statistics
from driveops.sparse._tensor import SparseConvTensor


class SparseModule(nn.Module):
    """The base of a module to which `SparseSequential` gives the sparse tensor, and not just its features."""


class ToDense(SparseModule):
    """`SparseConvTensor.dense` as a layer. In a `SparseSequential`, dense layers may follow it."""

    def forward(self, input: SparseConvTensor) -> torch.Tensor:
        return input.dense()


class SparseSequential(nn.Sequential, SparseModule):
    """`nn.Sequential`, in which ordinary modules such as `BatchNorm1d` and `ReLU` act on the features.

    A subclass of `SparseModule` gets the whole sparse tensor. Any other module gets only the features,
    through `apply_to_features`. So a `BatchNorm1d` that is a direct child ignores padding, and a
    `SyncBatchNorm` that trains on a padded tensor is refused. Children also run on a tensor without sites, so
    that every parameter gets a gradient on every rank.

    A model compiles with `fullgraph=True`, and exports. Such a graph raises if a batch norm gets no rows from
    a strided layer. torch cannot trace a `checkpoint` around a layer that has to build its rulebook.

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
        """Appends a module, under a new name or else its index."""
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
                input = input.replace_feature(apply_to_features(module, input))
            else:
                input = module(input)
        return input


def apply_to_features(module: nn.Module, input: SparseConvTensor) -> Any:
    """Calls an ordinary module on the features of a sparse tensor, as `SparseSequential` does.

    Prefer it to `module(input.features)` for a batch norm. On a padded tensor, a `BatchNorm1d` then takes its
    statistics from the active sites alone, and gives zeros for the padding.

    A batch norm asks whether it has any rows, and in training whether it has several. After a strided layer
    the compiler cannot know. So a compiled or exported graph assumes it, and raises if it is wrong.

    Returns:
        The module's result, for `input.replace_feature`.

    Raises:
        ValueError: on a padded tensor, for a batch norm whose statistics would include the padding: one that
            trains inside `module`, or has a `forward` of its own, as `SyncBatchNorm` has.

    Example:
        >>> indices = torch.tensor([[0, 1], [0, 2], [-1, -1]])
        >>> x = SparseConvTensor(torch.tensor([[1.0], [3], [99]]), indices, [4], 1, padded=True)
        >>> apply_to_features(nn.BatchNorm1d(1), x).round().tolist()
        [[-1.0], [1.0], [0.0]]
    """
    features = input.features
    if input.padded:
        if isinstance(module, BatchNorm) and uses_batch_statistics(module):
            return padded_batch_norm(module, features, input._coords()[:, 0] >= 0)
        if any(isinstance(inner, BatchNorm) and uses_batch_statistics(inner) for inner in module.modules()):
            raise ValueError(
                "SparseSequential: a batch norm that trains on a padded tensor must be its own child, got "
                f"one inside {type(module).__name__}, whose statistics would include the padding"
            )
    if torch.compiler.is_compiling() and isinstance(module, BatchNorm):
        has_enough = features.shape[0] > int(module.training)
        if guard_or_true(has_enough):
            check(has_enough)
    return module(features)
