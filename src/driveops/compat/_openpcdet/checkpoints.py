"""Patches of the modules that save and load checkpoints. Each sees a torch with one function changed."""

import copy
import os
import pickle
import shlex
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy
import torch

from driveops.compat._common.numpy_pickles import numpy_globals
from driveops.compat._common.replacing import Overlay
from driveops.compat._notices import say_once

_RESAVE = "import sys, torch; torch.save(torch.load(sys.argv[1], 'cpu', weights_only=False), sys.argv[2])"


def save_loadably(module: ModuleType) -> None:
    if vars(module).get("torch") is torch:
        vars(module)["torch"] = Overlay(torch, save=_save)


def explain_refusals(module: ModuleType) -> None:
    if vars(module).get("torch") is torch:
        vars(module)["torch"] = Overlay(torch, load=_load)


def _save(state: Any, *arguments: Any, **keywords: Any) -> None:
    keywords.pop("_use_new_zipfile_serialization", None)
    torch.save(_with_python_numbers(state), *arguments, **keywords)


def _with_python_numbers(state: Any) -> Any:
    """The one-cycle schedule leaves NumPy's scalars in the optimizer, as its rate and momentum."""
    if isinstance(state, numpy.generic):
        return state.item()
    if type(state) in (list, tuple):
        return type(state)(map(_with_python_numbers, state))
    if isinstance(state, dict):
        state = copy.copy(state)  # which keeps a state dict's `_metadata`
        state.update({key: _with_python_numbers(value) for key, value in state.items()})
    return state


def _load(file: Any, *arguments: Any, **keywords: Any) -> Any:
    # The scope takes back all that it is given, also what the program had allowed before.
    allowed = torch.serialization.get_safe_globals()
    try:
        with torch.serialization.safe_globals([each for each in numpy_globals() if each not in allowed]):
            return torch.load(file, *arguments, **keywords)
    except pickle.UnpicklingError as error:
        if not isinstance(file, (str, os.PathLike)) or "weights_only" not in str(error):
            raise
        message = _refusal(Path(file), is_old_format="_use_new_zipfile_serialization" in str(error))
        say_once(message)  # train.py hides any error of the checkpoints that it finds, and starts afresh
        raise pickle.UnpicklingError(message) from error


def _refusal(path: Path, is_old_format: bool) -> str:
    if not is_old_format:
        return (
            f"{path} holds more than tensors and numbers, so torch.load refuses it. Loading it can run code "
            "in it. Only if you trust it, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 for this run."
        )
    paths = shlex.join(map(str, (path, path.with_stem(f"{path.stem}_zip"))))
    return (
        f"{path} is not in torch's zip format, so torch.load cannot read it safely. OpenPCDet saves in the "
        "older format when it runs without driveops. Converting the file can run code in it. Only if you "
        f'trust it, run this, and use the new file:\npython -c "{_RESAVE}" {paths}'
    )
