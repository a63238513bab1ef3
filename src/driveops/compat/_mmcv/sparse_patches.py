"""What distributed training needs of mmcv's sparse tensor and its container."""

from types import ModuleType
from typing import Any

from torch import Tensor

from driveops.compat._common.arguments import integer, integers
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
