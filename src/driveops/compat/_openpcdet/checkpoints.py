"""Patches of the modules that save and load checkpoints. Each sees a torch with one function changed."""

import copy
import os
import pickle
import shlex
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy
import torch

from driveops.compat._common.numpy_pickles import numpy_globals
from driveops.compat._common.replacing import Function, Overlay, wrap, wrap_method
from driveops.compat._notices import say_once

# The file keeps its name and its time, from which the scripts tell its epoch and which is the newest.
_CONVERT = (
    "import os, shutil, sys, torch; f = sys.argv[1]; state = torch.load(f, 'cpu', weights_only=False); "
    "os.rename(f, f + '.old'); torch.save(state, f); shutil.copystat(f + '.old', f)"
)
_OLD_FORMAT_START = b"\x80"  # as of any pickle

_refusals: dict[Path, str] = {}  # of the files that train.py tried to resume from, the newest first


def save_loadably(module: ModuleType) -> None:
    if vars(module).get("torch") is torch:
        vars(module)["torch"] = Overlay(torch, save=_save)
        if hasattr(module, "train_model"):
            wrap(module, train_model=_spare_refused_files)


def explain_refusals(module: ModuleType) -> None:
    if vars(module).get("torch") is torch:
        vars(module)["torch"] = Overlay(torch, load=_load)
        if hasattr(detector := vars(module).get("Detector3DTemplate", object), "load_params_with_optimizer"):
            wrap_method(detector, "load_params_with_optimizer", _resume_aloud)


def _resume_aloud(resume: Function, model: Any, filename: Any, *arguments: Any, **keywords: Any) -> Any:
    """train.py hides any error of the checkpoints that it finds, and takes an older one or starts afresh."""
    path = Path(filename).absolute()
    _refusals.pop(path, None)
    try:
        return resume(model, filename, *arguments, **keywords)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError):
            _refusals[path] = str(error)
        say_once(f"Cannot resume from {filename}: {type(error).__name__}: {error}")
        raise


def _spare_refused_files(train: Function, *arguments: Any, **keywords: Any) -> Any:
    """Such a file is intact, and training would overwrite or delete it."""
    for path, message in _refusals.items():
        if path.parent == Path(keywords.get("ckpt_save_dir", path)).absolute():
            raise pickle.UnpicklingError(
                "Training would replace checkpoints that it could not resume from. To start afresh, "
                f"move them or choose another --extra_tag. {message}"
            )
    return train(*arguments, **keywords)


def _save(obj: Any, *arguments: Any, **keywords: Any) -> None:
    keywords.pop("_use_new_zipfile_serialization", None)
    torch.save(_with_python_numbers(obj), *arguments, **keywords)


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


def _load(f: Any, *arguments: Any, **keywords: Any) -> Any:
    # The scope takes back all that it is given, also what the program had allowed before.
    allowed = torch.serialization.get_safe_globals()
    try:
        with torch.serialization.safe_globals([each for each in numpy_globals() if each not in allowed]):
            return torch.load(f, *arguments, **keywords)
    except pickle.UnpicklingError as error:
        if not isinstance(f, (str, os.PathLike)) or "weights_only" not in str(error):
            raise
        raise _refusal(Path(f), is_zip="_use_new_zipfile_serialization" not in str(error)) from error


def _refusal(path: Path, is_zip: bool) -> Exception:
    if is_zip:
        return pickle.UnpicklingError(
            f"{path} holds more than tensors and numbers, so torch.load refuses it. Loading it can run code "
            "in it. Only if you trust it, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 for this run."
        )
    with path.open("rb") as file:
        if file.read(1) != _OLD_FORMAT_START:
            return RuntimeError(f"{path} is not a checkpoint. Saving or downloading it may have failed.")
    return pickle.UnpicklingError(
        f"{path} is not in torch's zip format, so torch.load cannot read it safely. OpenPCDet saves in the "
        "older format when it runs without driveops. Converting the file can run code in it. Only if you "
        "trust it, run this, which keeps the original with the ending .old:\n"
        f'python -c "{_CONVERT}" {_quoted(str(path))}'
    )


def _quoted(word: str) -> str:
    """For a command that the user is to paste into a shell."""
    return f'"{word}"' if sys.platform == "win32" else shlex.quote(word)
