import torch
from harness import Spec

from specs._sparse import draw_rules


def build(inputs, outputs, taps, channels, output_channels):
    return {
        "features": torch.randn(inputs, channels, dtype=torch.float64),
        "rules": draw_rules(taps, outputs, inputs),
        "weight": torch.randn(output_channels, taps, channels, dtype=torch.float64),
        "bias": torch.randn(output_channels, dtype=torch.float64),
    }


SPEC = Spec(
    "sparse_conv",
    build,
    sizes={"inputs": 30, "outputs": 37, "taps": 3, "channels": 5, "output_channels": 7},
    large={"inputs": 2900, "outputs": 2500, "channels": 20, "output_channels": 24},
    variables=("features", "weight", "bias"),
    optional=("bias",),
)
