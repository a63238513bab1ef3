"""`fuse`, and the subclasses that let a model's sparse parts run under `Folding`."""

import copy
import threading
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import torch
from torch import nn

from driveops._torch_internals import has_compiled_part, is_tracing, make_wrapper
from driveops.sparse._fuse_mode import Folding

_Model = TypeVar("_Model", bound=nn.Module)

_FOLDED = "_folded_steps"  # an attribute of each module of such a subclass: None, or its latest convolution's


class _Thread(threading.local):
    folding: Folding | None = None


_THREAD = _Thread()


def fuse(model: _Model) -> _Model:
    """A copy for inference, whose sparse convolutions also do the batch norm, sum and ReLU that follow them.

    The model's own `forward` still runs, so blocks may be written in any way, on these layers or those of
    spconv, mmcv or mx_driving. A convolution waits until its result is read. Until then it collects batch
    norms with running statistics and biases, then one residual, then a ReLU. One kernel does them all, and
    rounds once. Results differ only by that rounding. `fused_steps` shows what was folded.

    These run as before: a batch norm that trains, whatever needs a gradient, the steps after a result that a
    variable or hook still holds, and pointwise layers of spconv and mmcv, which are matrix products. So does
    everything under `torch.compile`, `torch.export` and `torch.func`. `driveops.onnx.export` folds the same
    steps in its graph, with or without `fuse`.

    The copy has the state dict and training mode of `model`, and frozen parameters. Its sparse modules and
    their parents get subclasses with the same names. After `train()` and `requires_grad_()` it trains like
    the original.

    If TorchScript writes into a layer's inputs before its result has been read, the call raises. A write
    through a raw pointer, as by a C++ extension, goes unnoticed and changes the result. `clone` an input for
    such a write, and a result before you pass it to an extension, `to_dlpack` or another thread.

    Example:
        >>> from driveops.sparse import SparseConvTensor, SparseSequential, SubMConv2d
        >>> model = fuse(SparseSequential(SubMConv2d(1, 8, 3), nn.BatchNorm1d(8), nn.ReLU()).eval())
        >>> model(SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1, 2]]), [4, 4], 1))
        SparseConvTensor(features=[1, 8], spatial_shape=[4, 4], batch_size=1)
        >>> fused_steps(model)
        {'0': ('batch_norm', 'relu')}
    """
    if not isinstance(model, nn.Module):
        raise ValueError(f"fuse: model must be an nn.Module, got {type(model).__name__}")
    fused = copy.deepcopy(model)
    for parameter in fused.parameters():
        parameter.requires_grad_(False)
    # The dense parts of a detector are left out, since the mode adds to the time of every call.
    sparse = [each for each in fused.modules() if _is_sparse(each) or any(map(_is_sparse, each.children()))]
    for module in sparse or [fused]:
        if not hasattr(type(module), _FOLDED):
            base: Any = type(module)
            object.__setattr__(module, "__class__", _subclass(base))
    return fused


def fused_steps(model: nn.Module) -> dict[str, tuple[str, ...]]:
    """What the convolutions of a model from `fuse` folded in its latest call, by their modules' names.

    The steps are `"batch_norm"`, `"bias"`, `"residual"` and `"relu"`, in their order. A layer's own bias is
    not listed. A layer is missing if it has not run, or needed a gradient.
    """
    steps = {name: vars(module).get(_FOLDED) for name, module in model.named_modules()}
    return {name: each for name, each in steps.items() if each is not None}


def _is_sparse(module: nn.Module) -> bool:
    """mmcv has a `SparseModule` of its own."""
    if isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential) and any(
        map(_is_sparse, module.children())
    ):
        return True
    return any(base.__name__ == "SparseModule" for base in type(module).__mro__)


@cache
def _subclass(base: Any) -> Any:
    """Hooks would miss a KeyboardInterrupt, and an instance's own `forward` would not follow a replica."""

    def call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or is_tracing() or make_wrapper is None:
            return base.__call__(self, *args, **kwargs)
        vars(self)[_FOLDED] = None
        outer = _THREAD.folding
        if outer is not None:
            caller, outer.layer = outer.layer, self
            try:
                return base.__call__(self, *args, **kwargs)
            finally:
                outer.layer = caller
        if has_compiled_part(self):  # whose graph would break at a Deferred. The other parts fold alone.
            return base.__call__(self, *args, **kwargs)
        folding = Folding(self)
        try:
            _THREAD.folding = folding
            with folding:
                output = base.__call__(self, *args, **kwargs)
        except BaseException:
            with suppress(Exception):  # a hook may have kept a result
                folding.finish()
            raise
        finally:
            _THREAD.folding = None
        folding.finish()
        for layer, chain in folding.chains:
            vars(layer)[_FOLDED] = chain.folded
        return output

    def reduce(self: nn.Module, protocol: int) -> Any:
        return _blank, (base,), *base.__reduce_ex__(self, max(protocol, 2))[2:]

    names = {"__module__": base.__module__, "__qualname__": base.__qualname__, _FOLDED: None}
    return type(base)(base.__name__, (base,), {"__call__": call, "__reduce_ex__": reduce, **names})


def _blank(base: Any) -> Any:
    """Pickles refer to this by its name."""
    return object.__new__(_subclass(base))
