"""What distributed training needs of mmcv's sparse tensor and its container."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from driveops.compat._common.arguments import integer, integers
from driveops.sparse._pytree import register_pytree

_FIELDS = "features", "indices", "spatial_shape", "batch_size"


def _split(tensor: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    size = tensor.batch_size  # reading a tensor would wait for its GPU
    attributes = {
        "features": tensor.features,
        "indices": tensor.indices,
        "spatial_shape": integers(*tensor.spatial_shape),
        "batch_size": size if isinstance(size, Tensor) else integer(size),
    }
    if torch.compiler.is_dynamo_compiling():  # torch 2.10's cannot read `__dict__`
        return attributes, {"indice_dict": tensor.indice_dict, "grid": tensor.grid}
    return attributes, {name: value for name, value in vars(tensor).items() if name not in _FIELDS}


def _join(cls: Any, attributes: dict[str, Any], others: dict[str, Any] | None) -> Any:
    tensor = object.__new__(cls)
    for name, value in (attributes | (others or {"indice_dict": {}, "grid": None})).items():
        setattr(tensor, name, value)
    return tensor


@contextmanager
def show_its_tensors(module: ModuleType) -> Iterator[None]:
    """DDP, FSDP and torch.export find the tensors in a SparseConvTensor."""
    yield
    cls = module.SparseConvTensor
    initialize = cls.__init__

    def init(self: Any, *arguments: Any, indice_dict: Any = None, **keywords: Any) -> None:
        initialize(self, *arguments, **keywords)
        if indice_dict is not None:
            self.indice_dict = indice_dict

    # `dataclasses.replace` passes an InitVar on as it is, and layers must share that very dictionary.
    passed_on = dict.fromkeys(("grid", "indice_dict"), dataclasses.InitVar)
    cls.__init__, cls.__annotations__ = init, dict.fromkeys(_FIELDS, Any) | passed_on
    cls.grid = cls.indice_dict = None
    dataclasses.dataclass(cls, init=False, repr=False, eq=False)
    register_pytree(cls, "mmcv.ops.SparseConvTensor", _split, partial(_join, cls))


@contextmanager
def keep_empty_ranks_in_step(module: ModuleType) -> Iterator[None]:
    """SparseSequential runs every child on a tensor without sites too, so each parameter gets a gradient."""
    yield

    def forward(self: Any, input: Any) -> Any:
        for name, child in self._modules.items():
            is_sparse = isinstance(input, module.SparseConvTensor)
            if module.is_spconv_module(child):
                if is_sparse:
                    self._sparity_dict[name] = input.sparity
                input = child(input)
            elif is_sparse:
                input.features = child(input.features)
            else:
                input = child(input)
        return input

    module.SparseSequential.forward = forward
