"""Sparse convolution: a sparse tensor and its layers, under the names that spconv and mmcv use."""

from driveops.sparse._checkpoints import convert_weights
from driveops.sparse._convolutions import (
    SparseConv2d,
    SparseConv3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from driveops.sparse._modules import SparseModule, SparseSequential
from driveops.sparse._pools import SparseMaxPool2d, SparseMaxPool3d
from driveops.sparse._tensor import SparseConvTensor

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "convert_weights",
]
