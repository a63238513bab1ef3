"""spconv's pools, on the native layers.

A max pool gives what spconv gives on that device. On a GPU it is the maximum. On the CPU, with
`algo=ConvAlgo.Native` or with over 128 kernel offsets, a negative maximum becomes 0.
"""

import math

from torch import Tensor

from driveops import sparse
from driveops.compat._common.arguments import sizes
from driveops.compat._spconv.constants import ConvAlgo
from driveops.compat._spconv.modules import SparseModule
from driveops.compat._spconv.tensor import first_rows
from driveops.compat._spconv.window_layer import Size, WindowLayer, for_each_ndim


class _Pool(WindowLayer):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = map(sizes, (kernel_size, kernel_size if stride is None else stride, padding, dilation))
        super(SparseModule, self).__init__(*window, indice_key)  # the native pool's
        self.subm = False
        self.adopt(algo, record_voxel_count, name)


class _MaxPool(_Pool, sparse.SparseMaxPool):
    def forward(self, input: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        output = self.resample(super().forward, input)
        if input.features.is_cpu or self.algo is ConvAlgo.Native or math.prod(self.kernel_size) > 128:
            output.features = output.features.clamp(min=0)
        return output


class _AvgPool(_Pool, sparse.SparseAvgPool):
    def forward(self, input: sparse.SparseConvTensor) -> sparse.SparseConvTensor:
        return self.resample(super().forward, input)


class SparseGlobalMaxPool(SparseModule, sparse.SparseGlobalMaxPool):
    def forward(self, input: sparse.SparseConvTensor) -> Tensor:
        return super().forward(first_rows(input))


class SparseGlobalAvgPool(SparseModule, sparse.SparseGlobalAvgPool):
    """`[B, C]`. The original returns only the first channel."""

    def forward(self, input: sparse.SparseConvTensor) -> Tensor:
        return super().forward(first_rows(input))


SparseMaxPool1d, SparseMaxPool2d, SparseMaxPool3d, SparseMaxPool4d = for_each_ndim(_MaxPool, "SparseMaxPool")
SparseAvgPool1d, SparseAvgPool2d, SparseAvgPool3d, SparseAvgPool4d = for_each_ndim(_AvgPool, "SparseAvgPool")
