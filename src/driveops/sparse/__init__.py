"""Sparse convolution: a sparse tensor and its layers, under the names that spconv and mmcv use.

For layers and adapters of your own, there are the base classes `SparseModule` and `SparseConvolution`, and
the parts `Window`, `Rulebook`, `IndicesCache`, `apply_to_features` and `register_tensor_class`.
"""

from driveops.sparse._checkpoints import convert_weights
from driveops.sparse._container import register_tensor_class
from driveops.sparse._convolutions import (
    SparseConv2d,
    SparseConv3d,
    SparseConvolution,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from driveops.sparse._indices_cache import IndicesCache
from driveops.sparse._modules import SparseModule, SparseSequential, apply_to_features
from driveops.sparse._pools import SparseMaxPool2d, SparseMaxPool3d
from driveops.sparse._rulebook import Rulebook
from driveops.sparse._tensor import SparseConvTensor
from driveops.sparse._window import Window

__all__ = [
    "IndicesCache",
    "Rulebook",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "Window",
    "apply_to_features",
    "convert_weights",
    "register_tensor_class",
]
