from collections.abc import Sequence
from typing import NamedTuple

Sizes = tuple[int, ...]


class Window(NamedTuple):
    """The geometry of a convolution or pool. Each field has one number for each axis.

    The fields are in the order of the arguments of `strided_rules`.

    Example:
        >>> window = Window(kernel_size=(3, 3), stride=(2, 2), padding=(1, 0), dilation=(1, 1))
        >>> window.output_shape([9, 9])
        [5, 4]
    """

    kernel_size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    def output_shape(self, spatial_shape: Sequence[int]) -> list[int]:
        """The grid after a dense convolution with this window."""
        return [
            (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1
            for size, kernel_size, stride, padding, dilation in zip(spatial_shape, *self, strict=True)
        ]

    def transposed_shape(self, spatial_shape: Sequence[int], output_padding: Sequence[int]) -> list[int]:
        """The grid after a dense transposed convolution with this window."""
        axes = zip(spatial_shape, output_padding, *self, strict=True)
        return [
            (size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + 1 + extra
            for size, extra, kernel_size, stride, padding, dilation in axes
        ]

    def is_pointwise(self) -> bool:
        """Whether kernel and stride are 1 without padding, so that each output reads only its own site."""
        return all(size == 1 for size in self.kernel_size + self.stride) and not any(self.padding)

    def is_dilated(self) -> bool:
        """Whether the dilation has an effect: it is above 1 on an axis whose kernel is too."""
        return any(min(axis) > 1 for axis in zip(self.kernel_size, self.dilation, strict=True))
