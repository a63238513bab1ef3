"""Lets `torch.load` read mmengine's checkpoints with `weights_only`."""

from types import ModuleType
from typing import Any

import torch

from driveops.compat._common.numpy_pickles import numpy_globals


def load_message_hubs(module: ModuleType) -> None:
    """A history is pickled with its statistics, each as a call of `getattr`.

    Allowing that would let a file reach any attribute of any allowed object, so the name stands for a
    function that gives only the statistics.
    """
    history = module.HistoryBuffer

    def statistic(owner: object, name: str) -> Any:
        if owner is not history or name not in ("min", "max", "current", "mean"):
            raise ValueError(f"torch.load: getattr is allowed only for mmengine's statistics, got {name!r}")
        return getattr(history, name)

    torch.serialization.add_safe_globals([history, (statistic, "builtins.getattr"), *numpy_globals()])
