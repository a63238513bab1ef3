import torch
from harness import Spec

from specs._sparse import draw_rules


def build(inputs, outputs, taps, channels):
    return {
        "features": (torch.randn(inputs, channels, dtype=torch.float64) * 4).round() / 4,  # with ties
        "rules": draw_rules(taps, outputs, inputs),
    }


SPEC = Spec(
    "sparse_max_pool",
    build,
    sizes={"inputs": 30, "outputs": 21, "taps": 4, "channels": 5},
    large={"inputs": 2900, "outputs": 1100, "channels": 24},
    variables=("features",),
)
