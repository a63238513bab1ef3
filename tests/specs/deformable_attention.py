import torch

from specs._attention import attention_spec

SPEC = attention_spec(
    "deformable_attention",
    lambda *sizes: torch.rand(sizes, dtype=torch.float64) * 1.6 - 0.3,
    variables=("value", "sampling_locations", "weights"),
    coordinates=("sampling_locations",),
)
