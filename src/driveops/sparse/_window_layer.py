from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from driveops._arguments import as_ints, repeated
from driveops.sparse._indices_cache import poison_unless_equal
from driveops.sparse._modules import SparseModule
from driveops.sparse._rulebook import Rulebook
from driveops.sparse._sites import Sites, Step
from driveops.sparse._tensor import SparseConvTensor
from driveops.sparse._window import Sizes, Window


class WindowLayer(SparseModule):
    """What convolutions and pools share."""

    ndim: int
    capacity: int | None = None

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int],
        padding: int | Sequence[int],
        dilation: int | Sequence[int],
        indice_key: str | None,
        capacity: int | None,
    ) -> None:
        super().__init__()
        if not hasattr(self, "ndim"):
            raise self._error("ndim", "set by a subclass", "none")
        self.kernel_size = self._for_each_axis("kernel_size", kernel_size, minimum=1)
        self.stride = self._for_each_axis("stride", stride, minimum=1)
        self.padding = self._for_each_axis("padding", padding, minimum=0)
        self.dilation = self._for_each_axis("dilation", dilation, minimum=1)
        self.indice_key = indice_key
        if capacity is not None:
            (self.capacity,) = as_ints(type(self).__name__, "capacity", [capacity])
            if capacity < 1:
                raise self._error("capacity", "at least 1", capacity)

    def window(self) -> Window:
        """The layer's kernel size, stride, padding and dilation."""
        return Window(tuple(self.kernel_size), tuple(self.stride), tuple(self.padding), tuple(self.dilation))

    def extra_repr(self) -> str:
        names = (
            "kernel_size",
            "stride",
            "padding",
            "dilation",
            "indice_key",
            *["capacity"] * (self.capacity is not None),
        )
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _error(self, argument: str, expectation: str, fact: object) -> ValueError:
        return ValueError(f"{type(self).__name__}: {argument} must be {expectation}, got {fact}")

    def _for_each_axis(self, argument: str, size: int | Sequence[int], minimum: int | None) -> Sizes:
        sizes = as_ints(type(self).__name__, argument, repeated(size, self.ndim))
        if len(sizes) != self.ndim or (minimum is not None and min(sizes) < minimum):
            bound = "" if minimum is None else f", each at least {minimum}"
            raise self._error(argument, f"{self.ndim} integers{bound}", sizes)
        return tuple(sizes)

    def _sites_of(self, input: SparseConvTensor) -> tuple[Sites, Tensor | None]:
        if not isinstance(input, SparseConvTensor):
            raise self._error("input", "a SparseConvTensor of driveops", type(input))
        if len(input.spatial_shape) != self.ndim:
            raise self._error("spatial_shape", f"{self.ndim} integers", list(input.spatial_shape))
        return input._current_sites()

    def _verified(self, features: Tensor, sites: Sites, unverified: Tensor | None) -> Tensor:
        """The layer's result, which the GPU makes NaN if the indices turn out not to be the sites'."""
        if unverified is None:
            return features
        if features.shape[0] > 0:
            poison_unless_equal(unverified, sites.coords, [features])
        elif sites.coords.shape[0] > 0 and not torch.equal(unverified, sites.coords):  # NaN would not show
            raise self._error("indices", "assigned anew after a write that torch does not count", "others")
        return features

    def _stride_over(
        self,
        input: SparseConvTensor,
        reduce: Callable[[Tensor, Rulebook], Tensor],
        output_padding: Sizes | None = None,  # of a transposed layer
    ) -> SparseConvTensor:
        sites, unverified = self._sites_of(input)
        window = self.window()
        outputs, rules = sites.strided(window, self.capacity, output_padding)
        output = input._moved_to(outputs, self._verified(reduce(input.features, rules), sites, unverified))
        if self.indice_key is not None:
            output._steps[self.indice_key] = Step(sites, outputs, rules.table, window.kernel_size)
        return output
