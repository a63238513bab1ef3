"""torch's choice of TF32 for float32 products, which `deform_conv2d` and `sparse_conv` follow on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Either "ieee" or "tf32". NVIDIA's images turn TF32 on, which rounds each factor to 11 bits."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")  # the CPU's too: torch refuses some mixes of the two
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
