"""Patches of mmcv 1.x's parallel wrappers and checkpoints, which lean on what torch has since changed."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from driveops.compat._common.numpy_pickles import numpy_globals


def name_streams_by_device(module: ModuleType) -> None:
    vars(module)["_get_stream"] = partial(_stream_of, module._get_stream)


def _stream_of(original: Callable[[torch.device], Any], device: int | torch.device) -> Any:
    return original(torch.device("cuda", device) if isinstance(device, int) else device)


def run_the_plain_module(module: ModuleType) -> None:
    module.MMDistributedDataParallel._use_replicated_tensor_module = False


def load_numpy_numbers(_: ModuleType) -> None:
    torch.serialization.add_safe_globals(numpy_globals())
