import torch
from harness import Spec


def _tensors(batch, channels, outputs, groups, offset_groups, height, width, kernel, output_size):
    taps = offset_groups * kernel[0] * kernel[1]
    return {
        "input": torch.randn(batch, channels, height, width, dtype=torch.float64),
        # Eighths, so that many taps lie exactly on a pixel or a border, and rounding moves none across.
        "offset": (torch.randn(batch, 2 * taps, *output_size, dtype=torch.float64) * 12).round() / 8,
        "weight": torch.randn(outputs, channels // groups, *kernel, dtype=torch.float64),
        "bias": torch.randn(outputs, dtype=torch.float64),
        "mask": torch.randn(batch, taps, *output_size, dtype=torch.float64),
    }


def plain(batch, channels, outputs, height, width):
    tensors = _tensors(batch, channels, outputs, 1, 1, height, width, (3, 3), (height, width))
    return {name: tensors[name] for name in ("input", "offset", "weight")} | {"padding": 1}


def modulated(batch, channels, outputs, height, width):
    """`channels` are those in a sixth of the input: the two kinds of group cut it at different places."""
    output_size = (height + 1) // 2, width + 2
    tensors = _tensors(batch, 6 * channels, 2 * outputs, 2, 3, height, width, (3, 2), output_size)
    return tensors | {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}


SPEC = Spec(
    "deform_conv2d",
    plain,
    sizes={"batch": 2, "channels": 5, "outputs": 7, "height": 4, "width": 6},
    large={"batch": 1, "channels": 8, "outputs": 8, "height": 60, "width": 50},
    variables=("input", "offset", "weight"),
    coordinates=("offset",),
    atomics=True,
)
MODULATED = Spec(
    "deform_conv2d",
    modulated,
    sizes={"batch": 2, "channels": 3, "outputs": 2, "height": 5, "width": 2},
    large={"batch": 3, "channels": 4, "outputs": 9, "height": 16, "width": 14},
    variables=("input", "offset", "weight", "bias", "mask"),
    coordinates=("offset",),
    atomics=True,
    optional=("bias", "mask"),
    label="modulated",
)
