"""Sparse convolution: a sparse tensor and its layers, under the names that spconv and mmcv use.

For layers and adapters of your own, there are the base classes `SparseModule`, `SparseConvolution`,
`SparseMaxPool` and `SparseAvgPool`, and the parts `Window`, `Rulebook`, `IndicesCache`, `apply_to_features`
and `register_tensor_class`.
"""

from driveops.sparse._checkpoints import convert_weights
from driveops.sparse._container import register_tensor_class
from driveops.sparse._convolutions import (
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvolution,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseConvTranspose4d,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseInverseConv4d,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)
from driveops.sparse._fuse import fuse, fused_steps
from driveops.sparse._global_pools import SparseGlobalAvgPool, SparseGlobalMaxPool
from driveops.sparse._indices_cache import IndicesCache
from driveops.sparse._modules import SparseModule, SparseSequential, ToDense, apply_to_features
from driveops.sparse._pools import (
    SparseAvgPool,
    SparseAvgPool1d,
    SparseAvgPool2d,
    SparseAvgPool3d,
    SparseAvgPool4d,
    SparseMaxPool,
    SparseMaxPool1d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseMaxPool4d,
)
from driveops.sparse._rulebook import Rulebook
from driveops.sparse._tensor import SparseConvTensor
from driveops.sparse._window import Window

__all__ = [
    "IndicesCache",
    "Rulebook",
    "SparseAvgPool",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseAvgPool4d",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SparseMaxPool",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
    "SparseModule",
    "SparseSequential",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "Window",
    "apply_to_features",
    "convert_weights",
    "fuse",
    "fused_steps",
    "register_tensor_class",
]
