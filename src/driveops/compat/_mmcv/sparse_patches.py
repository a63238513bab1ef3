"""What distributed training needs of mmcv's sparse tensor and its container."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from torch import Tensor

from driveops.compat._common.arguments import integer, integers
from driveops.sparse._container import expose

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
    expose(cls, f"{cls.__module__}.{cls.__qualname__}", _FIELDS, lambda: {"indice_dict": {}}, _leaves_of)


@contextmanager
def show_its_tensors(module: ModuleType) -> Iterator[None]:
    """DDP, FSDP and torch.export find the tensors in a SparseConvTensor."""
    yield
    _expose(module.SparseConvTensor)
    module.SparseConvTensor.__init_subclass__ = classmethod(_expose)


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
