"""The base of the sparse layers, and their container."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from driveops._arguments import repeated, whole_numbers
from driveops.sparse._sites import Sites, Sizes, Step, Window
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

    def forward(self, input: Any) -> Any:
        for module in self:
            if isinstance(input, SparseConvTensor) and not isinstance(module, SparseModule):
                input = input.replace_feature(apply_to_rows(module, input.features))
            else:
                input = module(input)
        return input


def apply_to_rows(module: nn.Module, features: Tensor) -> Any:
    """A batch norm asks whether it has any rows, and in training whether it has several. After a strided
    layer the compiler cannot know, so its graph takes that for granted, and checks it when it runs."""
    if torch.compiler.is_compiling() and isinstance(module, _BatchNorm):
        has_enough = features.shape[0] > int(module.training)
        if torch.fx.experimental.symbolic_shapes.guard_or_true(has_enough):
            torch._check(has_enough)
    return module(features)


class WindowLayer(SparseModule):
    """What convolutions and pools share."""

    ndim: int

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int],
        padding: int | Sequence[int],
        dilation: int | Sequence[int],
        indice_key: str | None,
    ) -> None:
        super().__init__()
        self.kernel_size = self._for_each_axis("kernel_size", kernel_size, least=1)
        self.stride = self._for_each_axis("stride", stride, least=1)
        self.padding = self._for_each_axis("padding", padding, least=0)
        self.dilation = self._for_each_axis("dilation", dilation, least=1)
        self.indice_key = indice_key

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _error(self, argument: str, expectation: str, fact: object) -> ValueError:
        return ValueError(f"{type(self).__name__}: {argument} must be {expectation}, got {fact}")

    def _for_each_axis(self, argument: str, size: int | Sequence[int], least: int) -> Sizes:
        sizes = whole_numbers(type(self).__name__, argument, repeated(size, self.ndim))
        if len(sizes) != self.ndim or min(sizes) < least:
            raise self._error(argument, f"{self.ndim} integers, each at least {least}", sizes)
        return tuple(sizes)

    def _sites_of(self, input: SparseConvTensor) -> Sites:
        if not isinstance(input, SparseConvTensor):
            raise self._error("input", "a SparseConvTensor of driveops", type(input))
        if len(input.spatial_shape) != self.ndim:
            raise self._error("spatial_shape", f"{self.ndim} integers", list(input.spatial_shape))
        return input._current_sites()

    def _step_from(self, input: SparseConvTensor) -> Step:
        sites = self._sites_of(input)
        window = Window(*map(tuple, (self.kernel_size, self.stride, self.padding, self.dilation)))
        return Step(sites, *sites.strided(window), window.kernel_size)

    def _after(self, step: Step, input: SparseConvTensor, features: Tensor) -> SparseConvTensor:
        output = input._moved_to(step.outputs, features)
        if self.indice_key is not None:
            output._steps[self.indice_key] = step
        return output
