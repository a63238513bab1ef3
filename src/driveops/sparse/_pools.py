from driveops.sparse._rules import Size
from driveops.sparse._sparse_max_pool import sparse_max_pool
from driveops.sparse._tensor import SparseConvTensor
from driveops.sparse._window_layer import WindowLayer


class _SparseMaxPool(WindowLayer):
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

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._stride_over(input, lambda features, rules: sparse_max_pool(features, rules.table))


class SparseMaxPool3d(_SparseMaxPool):
    """The maximum over the active sites of each window, at the sites of `SparseConv3d`. It may be negative,
    where spconv and mmcv give 0. The stride is by default the kernel's size."""

    ndim = 3


class SparseMaxPool2d(_SparseMaxPool):
    """`SparseMaxPool3d` on two axes."""

    ndim = 2
