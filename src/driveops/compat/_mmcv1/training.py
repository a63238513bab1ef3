"""Patches of mmcv 1.x's parallel wrappers and checkpoints, which lean on what torch has since changed."""

import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from driveops.compat._common.numpy_pickles import numpy_globals
from driveops.compat._common.replacing import Overlay


def name_streams_by_device(module: ModuleType) -> None:
    vars(module)["_get_stream"] = partial(_stream_of, module._get_stream)


def _stream_of(original: Callable[[torch.device], Any], device: int | torch.device) -> Any:
    return original(torch.device("cuda", device) if isinstance(device, int) else device)


def run_the_plain_module(module: ModuleType) -> None:
    module.MMDistributedDataParallel._use_replicated_tensor_module = False


def load_numpy_numbers(_: ModuleType) -> None:
    torch.serialization.add_safe_globals(numpy_globals())


def explain_tar_files(module: ModuleType) -> None:
    vars(module)["torch"] = Overlay(torch, load=_load)


def _load(file: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return torch.load(file, *arguments, **keywords)
    except Exception as error:  # whose kind depends on torch's version
        if not (isinstance(file, str) and Path(file).is_file() and tarfile.is_tarfile(file)):
            raise
        raise RuntimeError(
            f"{file} is a tar archive, which torch.load cannot read safely. torchvision's first weights, "
            "such as resnet50-19c8e357.pth, have that format, and it has published them again. For that "
            "file, save https://download.pytorch.org/models/resnet50-0676ba61.pth under the same name"
        ) from error
