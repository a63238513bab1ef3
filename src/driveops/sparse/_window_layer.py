from collections.abc import Sequence

from torch import Tensor

from driveops._arguments import repeated, whole_numbers
from driveops.sparse._modules import SparseModule
from driveops.sparse._sites import Sites, Sizes, Step, Window
from driveops.sparse._tensor import SparseConvTensor


class WindowLayer(SparseModule):
    """What convolutions and pools share."""

    ndim: int

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int],
        padding: int | Sequence[int],
        dilation: int | Sequence[int],
        indice_key: str | None,
    ) -> None:
        super().__init__()
        self.kernel_size = self._for_each_axis("kernel_size", kernel_size, least=1)
        self.stride = self._for_each_axis("stride", stride, least=1)
        self.padding = self._for_each_axis("padding", padding, least=0)
        self.dilation = self._for_each_axis("dilation", dilation, least=1)
        self.indice_key = indice_key

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _error(self, argument: str, expectation: str, fact: object) -> ValueError:
        return ValueError(f"{type(self).__name__}: {argument} must be {expectation}, got {fact}")

    def _for_each_axis(self, argument: str, size: int | Sequence[int], least: int) -> Sizes:
        sizes = whole_numbers(type(self).__name__, argument, repeated(size, self.ndim))
        if len(sizes) != self.ndim or min(sizes) < least:
            raise self._error(argument, f"{self.ndim} integers, each at least {least}", sizes)
        return tuple(sizes)

    def _sites_of(self, input: SparseConvTensor) -> Sites:
        if not isinstance(input, SparseConvTensor):
            raise self._error("input", "a SparseConvTensor of driveops", type(input))
        if len(input.spatial_shape) != self.ndim:
            raise self._error("spatial_shape", f"{self.ndim} integers", list(input.spatial_shape))
        return input._current_sites()

    def _step_from(self, input: SparseConvTensor) -> Step:
        sites = self._sites_of(input)
        window = Window(*map(tuple, (self.kernel_size, self.stride, self.padding, self.dilation)))
        return Step(sites, *sites.strided(window), window.kernel_size)

    def _after(self, step: Step, input: SparseConvTensor, features: Tensor) -> SparseConvTensor:
        output = input._moved_to(step.outputs, features)
        if self.indice_key is not None:
            output._steps[self.indice_key] = step
        return output
