"""Patches of mmcv's sparse tensor, its container and its convolutions."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from driveops.compat._common.arguments import Number, integer, integers
from driveops.compat._mmcv.sparse import fused_indice_conv_forward
from driveops.compat._tracing import is_exporting
from driveops.sparse import register_tensor_class

_FIELDS = "features", "indices", "spatial_shape", "batch_size", "grid"


def _leaves_of(tensor: Any) -> dict[str, Any]:
    size = tensor.batch_size  # reading a tensor would wait for its GPU
    return {
        "features": tensor.features,
        "indices": tensor.indices,
        "spatial_shape": integers(*tensor.spatial_shape),
        "batch_size": size if isinstance(size, Tensor) else integer(size),
        "grid": tensor.grid,
    }


def _expose(cls: type) -> None:
    register_tensor_class(cls, fields=_FIELDS, read=_leaves_of, caches=lambda: {"indice_dict": {}})


def register_as_pytree(module: ModuleType) -> None:
    _expose(module.SparseConvTensor)
    module.SparseConvTensor.__init_subclass__ = classmethod(_expose)


def run_children_without_sites(module: ModuleType) -> None:
    def forward(self: Any, input: Any) -> Any:
        for name, child in self._modules.items():
            is_sparse = isinstance(input, module.SparseConvTensor)
            if module.is_spconv_module(child):
                if is_sparse and not is_exporting():
                    self._sparity_dict[name] = input.sparity
                input = child(input)
            elif is_sparse:
                input.features = child(input.features)
            else:
                input = child(input)
        return input

    module.SparseSequential.forward = forward


def _convolve(
    wrapper: Callable[..., Tensor],
    inverse: int,
    subm: int,
    features: Tensor,
    filters: Tensor,
    pairs: Tensor,
    counts: Tensor,
    num_outputs: Number,
) -> Tensor:
    # A trace would keep the example's number of outputs.
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return wrapper(features, filters, pairs, counts, num_outputs)
    return fused_indice_conv_forward(features, filters, None, pairs, counts, num_outputs, inverse, subm)


def convolve_without_wrappers(module: ModuleType) -> None:
    vars(module).update(
        indice_conv=partial(_convolve, module.indice_conv, 0, 0),
        indice_inverse_conv=partial(_convolve, module.indice_inverse_conv, 1, 0),
        indice_subm_conv=partial(_convolve, module.indice_subm_conv, 0, 1),
    )
