from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType

import torch

from driveops.compat._torch_scatter.probes import hidden


def hide_torch_cluster(_: ModuleType) -> AbstractContextManager[None]:
    return hidden("torch_cluster")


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
