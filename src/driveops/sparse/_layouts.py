"""The orders in which libraries store a sparse convolution's weight."""

from torch import Tensor

# The axes of outputs, of the kernel and of input channels.
LAYOUTS = {"spconv2.2": "OKC", "spconv2.0": "KOC", "mmcv": "KCO", "dense": "OCK"}
NATIVE = "spconv2.2"


def rearranged(weight: Tensor, source: str, target: str) -> Tensor:
    """A view of a weight that has the layout `source`."""
    kernel_axes = "xyz"[: weight.ndim - 2]
    before, after = (LAYOUTS[layout].replace("K", kernel_axes) for layout in (source, target))
    return weight.permute([before.index(axis) for axis in after])
