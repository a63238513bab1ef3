"""The orders in which libraries store a sparse convolution's weight."""

from torch import Tensor

# O for the output channels, K for the kernel's axes and C for the input channels.
LAYOUTS = "OKC", "KOC", "KCO", "OCK"
NATIVE = "OKC"


def permute_layout(weight: Tensor, source: str, target: str) -> Tensor:
    """A view of a weight that has the layout `source`."""
    kernel_axes = "wxyz"[: weight.ndim - 2]
    before, after = (layout.replace("K", kernel_axes) for layout in (source, target))
    return weight.permute([before.index(axis) for axis in after])
