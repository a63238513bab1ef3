from driveops.sparse._rules import Size
from driveops.sparse._sparse_avg_pool import sparse_avg_pool
from driveops.sparse._sparse_max_pool import sparse_max_pool
from driveops.sparse._tensor import SparseConvTensor
from driveops.sparse._window_layer import WindowLayer


class _SparsePool(WindowLayer):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: str | None = None,
        *,
        capacity: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size, kernel_size if stride is None else stride, padding, dilation, indice_key, capacity
        )


class SparseMaxPool(_SparsePool):
    """The base class of `SparseMaxPool3d` and its kin. A subclass sets `ndim`, as in `SparseConvolution`."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._stride_over(input, lambda features, rules: sparse_max_pool(features, rules.table))


class SparseAvgPool(_SparsePool):
    """The base class of `SparseAvgPool3d` and its kin. A subclass sets `ndim`, as in `SparseConvolution`."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._stride_over(input, lambda features, rules: sparse_avg_pool(features, rules.table))


class SparseMaxPool3d(SparseMaxPool):
    """Sparse max pooling: the maximum over the active sites of each window.

    The output sites, `indice_key` and `capacity` are those of `SparseConv3d`. The default stride is the
    kernel's size, as in spconv; mmcv's is 1. The maximum may be negative, as by default in spconv 2 on a GPU.
    mmcv, and spconv on the CPU or with its native algorithm, give 0 instead: put a ReLU next to the pool to
    match those. The gradient goes to the first site that has the maximum.
    """

    ndim = 3


class SparseAvgPool3d(SparseAvgPool):
    """Sparse average pooling: the mean over the active sites of each window, as in spconv.

    Inactive sites do not count, unlike the zeros in `nn.AvgPool3d`. The arguments and the output sites are
    those of `SparseMaxPool3d`.
    """

    ndim = 3


class SparseMaxPool1d(SparseMaxPool):
    """`SparseMaxPool3d` on one axis."""

    ndim = 1


class SparseAvgPool1d(SparseAvgPool):
    """`SparseAvgPool3d` on one axis."""

    ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    """`SparseMaxPool3d` on two axes."""

    ndim = 2


class SparseAvgPool2d(SparseAvgPool):
    """`SparseAvgPool3d` on two axes."""

    ndim = 2


class SparseMaxPool4d(SparseMaxPool):
    """`SparseMaxPool3d` on four axes."""

    ndim = 4


class SparseAvgPool4d(SparseAvgPool):
    """`SparseAvgPool3d` on four axes."""

    ndim = 4
