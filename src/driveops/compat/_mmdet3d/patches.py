"""Patches that let mmdetection3d 0.17 share a process with mmcv 1.5 and later."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def register_own_sparse_layers(module: ModuleType) -> Iterator[None]:
    """mmcv's layers refuse the package's sparse tensors. Those that it does not define come back."""
    layers = sys.modules["mmcv.cnn"].CONV_LAYERS.module_dict
    names = [name for name, layer in layers.items() if layer.__module__ == "mmcv.ops.sparse_conv"]
    withdrawn = {name: layers.pop(name) for name in names}
    try:
        yield
    finally:
        layers.update(withdrawn | layers)
