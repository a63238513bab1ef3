import torch

from specs._attention import attention_spec

SPEC = attention_spec(
    "geometric_kernel_attention", lambda *sizes: torch.randint(-2, 12, sizes), variables=("value", "weights")
)
