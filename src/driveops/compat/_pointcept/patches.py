from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch


@contextmanager
def without_torchscript(_: ModuleType) -> Iterator[None]:
    """What the module would compile runs as Python, with the same results."""
    if hasattr(torch.jit, "script"):
        yield
        return
    vars(torch.jit)["script"] = lambda definition: definition
    try:
        yield
    finally:
        del vars(torch.jit)["script"]
