"""mx_driving's container for sparse layers, and the modules without weights that go into it."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from driveops import sparse
from driveops.compat._mx_driving.sparse import SparseConvolution, SparseConvTensor

SparseModule = sparse.SparseModule


def is_spconv_module(module: nn.Module) -> bool:
    """Whether a module takes the sparse tensor. Any library's `SparseModule` counts: a model whose layers
    have been swapped for mx_driving's still derives its blocks from mmcv's."""
    return any(base.__name__ == "SparseModule" for base in type(module).__mro__)


def is_sparse_conv(module: nn.Module) -> bool:
    return isinstance(module, SparseConvolution)


class SparseSequential(sparse.SparseSequential):
    """Unlike the native container, it stores an ordinary module's result in the tensor that it has at that
    point, which may be the caller's. The original skips such a module if there are no sites, which would
    leave that rank's parameters without gradients.

    `add` raises for a name in use. Compiled code leaves `sparity_dict` as it is. `fused()` folds each
    `BatchNorm1d` into the convolution before it, and equals the model in evaluation mode; the original drops
    the convolution's bias, and adds `eps` outside the root.
    """

    def __init__(self, *modules: Any, **named_modules: nn.Module) -> None:
        super().__init__(*modules, **named_modules)
        self.sparity_dict: dict[str, float] = {}  # of each sparse child's latest input

    def forward(self, input: Any) -> Any:
        is_compiling = torch.compiler.is_compiling()  # where the number of sites may be unknown
        for name, module in zip(self._modules, self, strict=True):
            if not isinstance(input, sparse.SparseConvTensor):
                input = module(input)
            elif is_spconv_module(module):
                if not is_compiling and isinstance(input, SparseConvTensor):
                    self.sparity_dict[name] = input.sparity
                input = module(input)
            else:
                input.features = sparse.apply_to_features(module, input)
        return input

    def fused(self) -> "SparseSequential":
        """A container for inference, with each `BatchNorm1d` folded into a copy of the convolution before it.
        Its other children are shared with this one, and all are numbered anew."""
        modules: list[nn.Module] = []
        for module in self:
            previous = modules[-1] if modules else None
            if isinstance(previous, SparseConvolution) and _has_running_statistics(module):
                modules[-1] = _folded(previous, module)
            else:
                modules.append(module)
        return SparseSequential(*modules)


class ToDense(SparseModule):
    def forward(self, x: sparse.SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


def _has_running_statistics(module: nn.Module) -> bool:
    return isinstance(module, nn.BatchNorm1d) and module.running_var is not None


@torch.no_grad()
def _folded(convolution: SparseConvolution, norm: Any) -> SparseConvolution:
    gain, shift = (norm.weight, norm.bias) if norm.affine else (1, 0)
    scale = gain / (norm.running_var + norm.eps).sqrt()
    bias = 0 if convolution.bias is None else convolution.bias
    folded = copy.deepcopy(convolution)
    folded.weight.mul_(scale)
    folded.bias = nn.Parameter(((bias - norm.running_mean) * scale + shift).to(folded.weight.dtype))
    folded.fused_bn = True
    return folded
